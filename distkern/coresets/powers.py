"""The kernels that generalized kernel thinning splits with (Dwivedi and Mackey, arXiv:2110.01593).

The α-power of a kernel is the kernel whose Fourier transform is that of the first, raised to α. It matters only up to
a constant factor, so every one here is 1 at the origin.
"""

import math

from distkern.checks import check_choice
from distkern.coresets.evaluators import Added, Compiled, Evaluator
from distkern.kernels import Cauchy, Gaussian, Kernel, Laplace, Matern

VARIANTS = ("target", "root", "power", "kt+")


def _smoothness(kernel: Laplace | Matern) -> float:
    return kernel.nu if isinstance(kernel, Matern) else 0.5


def lowest_power(kernel: Kernel, dimension: int) -> float:
    """The powers above this one exist."""
    return dimension / (2 * _smoothness(kernel) + dimension) if isinstance(kernel, Laplace | Matern) else 0.0


def power_kernel(kernel: Kernel, power: float, dimension: int) -> Kernel:
    """The α-power of a resolved Gaussian, Matérn or Laplace kernel, and a stand-in for that of a Cauchy kernel.

    Examples
    --------
    >>> power_kernel(Gaussian(2), 0.25, dimension=3)
    Gaussian(scale=1.0)
    """
    if power == 1:
        return kernel
    if isinstance(kernel, Gaussian):
        return kernel.stretched(math.sqrt(power))
    if isinstance(kernel, Cauchy):
        # The spectrum falls like ω^(β - (d+1)/2) exp(-scale ω), so the scale shrinks by α too. Exact if β = (d+1)/2.
        return Cauchy(kernel.stretched(power).scale, power * kernel.beta + (1 - power) * (dimension + 1) / 2)
    if not isinstance(kernel, Laplace | Matern):
        raise _no_power(repr(kernel))
    nu, lowest = _smoothness(kernel), lowest_power(kernel, dimension)
    if power <= lowest:
        raise ValueError(
            f"{kernel} has no power {power:g} in {dimension} dimensions: it has those above {lowest:.4g}. Use "
            f'variant="power" or "kt+" with power={_default_power(kernel, dimension):.4g}, or variant="target".'
        )
    # The spectrum is (γ² + ω²)^-(ν + d/2) with γ = √(2ν) / scale. γ stays as it is, so the scale follows ν.
    # Rounding lets an order such as 3/2 find its closed form.
    lower = round(power * (nu + dimension / 2) - dimension / 2, 12)
    return Matern(kernel.stretched(math.sqrt(lower / nu)).scale, lower)


def _no_power(name: str) -> ValueError:
    return ValueError(
        f"No power of {name} is known; those of Gaussian, Matern, Laplace and Cauchy are. Use one of these, or "
        'variant="target", or pass the power that you know as split_kernel.'
    )


def _default_power(kernel: Kernel, dimension: int) -> float:
    """The square root, or where there is none the power that halves the smoothness."""
    lowest = lowest_power(kernel, dimension)
    return 0.5 if lowest < 0.5 else (lowest + 1) / 2


def split_evaluator(
    target: Evaluator, variant: str | None, power: float | None, given: Evaluator | None, dimension: int
) -> Evaluator | None:
    """The kernel that a variant splits with, or None if that is the target kernel. `given` stands in for the power."""
    variant = variant or ("target" if given is None and power is None else "power")
    check_choice("variant", variant, VARIANTS)
    if power is not None and variant in ("target", "root"):
        raise ValueError(f'power belongs to variant="power" or "kt+", but variant is {variant!r}.')
    if power is not None and not 0.5 <= power <= 1:
        raise ValueError(f"power must be from 0.5 to 1; got {power!r}.")
    if given is not None and (power is not None or variant == "target"):
        raise ValueError('split_kernel takes the place of a power, so it goes with neither power nor variant="target".')
    if variant == "target":
        return None
    if given is None:
        if not isinstance(target, Compiled):
            raise _no_power("a kernel function")
        power = 0.5 if variant == "root" else power or _default_power(target.kernel, dimension)
        given = Compiled(power_kernel(target.kernel, power, dimension))
    return Added(target, given) if variant == "kt+" else given
