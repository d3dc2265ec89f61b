"""Where q = |x|² + |y|² - 2x·y keeps the float32 promise. Points are about a centre, in units of the scale.

The expansion is off by at most ε(|x|² + |y|²), which changes a kernel value by that times |K′(q)|. The loop takes
only points within a radius, and redoes from differences each pair whose q is under its target's limit. Any one of
three rules for the radius R and the limit keeps the promise:

- Smooth: no limit, and R so small that 2εR² |K′| / |K| is within the promise. This suits wide kernels.
- Relative: the limit θ|y|². Since |x| ≤ |y| + √q, the other pairs have |x|² + |y|² ≤ (5 + 2.25/θ) q, and so a small
  relative error in q. This suits cusps, poles and heavy tails.
- Tail: any R, and a limit beyond which all errors together are small against a lower bound of the target's Σ|w·K|.
  This suits narrow kernels, whose sums come from a few neighbours.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from distkern.arrays import Array, module_of
from distkern.devices.base import SINGLE_TOLERANCE
from distkern.kernels import Kernel

# The rest of the promise is left to the profile and the sum in float32.
_ALLOWED = 0.7 * SINGLE_TOLERANCE
# The worst case of ε in units of 2⁻²⁴: 4 for the split, 4 for the dropped low·low product, 20 for the tensor core's
# truncation and 4 for the norms. Each step of 16 columns adds one.
_ROUNDINGS = 32
# Kernels are examined at these q, 0.7% apart.
_GRID = np.geomspace(1e-30, 1e30, 20001)
_UNDERFLOW = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Rule:
    radius: float
    near: float = 0.0  # θ
    tail: bool = False

    @property
    def redoes(self) -> bool:
        return self.tail or self.near > 0


def _epsilon(steps: int) -> float:
    return (_ROUNDINGS + steps) * 2.0**-24


@lru_cache(maxsize=32)
def rules(kernel: Kernel, steps: int) -> tuple[Rule, ...]:
    """Those that apply to this kernel with so many steps of 16 columns, the cheapest first."""
    if kernel.decays and kernel.steepness == math.inf:
        return ()
    epsilon, q = _epsilon(steps), _GRID
    with np.errstate(all="ignore"):
        size, slope = kernel.profile(q), np.abs(kernel.slope(q))
        # Near a zero of the kernel the promise is relative to |K| + r|K′|.
        size = np.abs(size) + 2 * q * slope if size.min() < 0 < size.max() else np.abs(size)
        sensitivity = np.where(size > 1e-300, slope / size, 0)

    def radius(sensitivity: Array) -> float:
        return math.sqrt(_ALLOWED / (2 * epsilon * sensitivity.max())) if sensitivity.any() else math.inf

    found = [Rule(radius(sensitivity))] if kernel.decays and kernel.roughness >= 2 else []
    # θ is set for the kernel's highest local power of q if that is low, and else R covers the powers above 1/2.
    powers = q * sensitivity
    power = 1.001 * (max(powers.max(), 0.5) if powers.max() < 2.001 else 0.5)
    ratio = _ALLOWED / (epsilon * power)
    if ratio > 8:
        found.append(Rule(radius(np.where(powers > power, sensitivity, 0)), near=2.25 / (ratio - 5)))
    return (*found, Rule(math.inf, tail=True)) if kernel.decays else tuple(found)


@lru_cache(maxsize=32)
def _steepest_beyond(kernel: Kernel) -> Array:
    return np.maximum.accumulate(np.abs(kernel.slope(_GRID))[::-1])[::-1]


def tail_limits(kernel: Kernel, steps: int, norms: Array, shares: Array) -> Array:
    """The limit for each target, from a bound on |x|² + |y|² and part of its Σ|w·K| / Σ|w| by the expansion."""
    xp = module_of(norms)
    slack = _epsilon(steps) * norms
    # That part is itself too large by at most this factor, since r is off by at most √slack.
    shares = xp.maximum(shares * xp.exp(-kernel.steepness * xp.sqrt(slack)), _UNDERFLOW)
    first = xp.searchsorted(xp.asarray(-_steepest_beyond(kernel)), -_ALLOWED * shares / slack)
    limits: Array = xp.asarray(np.append(_GRID, np.inf))[first] + slack
    return limits
