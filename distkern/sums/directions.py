"""Sets of directions for slicing. Each is randomly rotated, so a sliced sum is unbiased whatever the design.

ξ and -ξ give the same slice, so the designs are spread evenly together with their opposites.
"""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, TypeAlias, get_args

import numpy as np
import platformdirs

from distkern.arrays import Array
from distkern.compiling import jit_reordered
from distkern.devices import CPU
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Riesz

Design: TypeAlias = Literal["auto", "iid", "orthogonal", "sobol", "distance", "spherical", "equal-angles"]
DESIGNS: tuple[str, ...] = get_args(Design)

# Optimising a design costs the square of its size, so larger sets are several independently rotated copies.
_LARGEST_DESIGN = 1280
# Above this dimension an optimised design is no better than orthogonal blocks.
_HIGHEST_OPTIMISED = 100
# Part of a cached design's file name. Raise it when the optimisation changes.
_CACHE_VERSION = 1


def default_design(dimension: int) -> Design:
    if dimension == 2:
        return "equal-angles"
    return "spherical" if dimension in (3, 4) else "distance" if 4 < dimension <= _HIGHEST_OPTIMISED else "orthogonal"


def make_directions(count: int, dimension: int, design: Design, rng: np.random.Generator) -> Array:
    """`count` unit vectors, as rows; in one dimension there is only one."""
    design = default_design(dimension) if design == "auto" else design
    allowed = {"equal-angles": (2,), "spherical": (3, 4)}.get(design, (dimension,))
    if dimension not in allowed:
        raise ValueError(
            f'design="{design}" needs {" or ".join(map(str, allowed))} dimensions, not {dimension}. Use "auto".'
        )
    if dimension == 1:
        return np.ones((1, 1))
    if design == "iid":
        return _normalised(rng.standard_normal((count, dimension)))
    if design == "orthogonal" or (design in ("distance", "spherical") and count <= dimension):
        return orthogonal_blocks(count, dimension, rng)
    if design == "equal-angles":
        angles = (np.arange(count) + rng.random()) * np.pi / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    if design == "sobol":
        return _normalised(sobol_normals(count, dimension, rng)) @ orthogonal_blocks(dimension, dimension, rng)
    copies = -(-count // _LARGEST_DESIGN)
    sizes = [(count + copy) // copies for copy in range(copies)]
    return np.concatenate(
        [_cached(design, size, dimension) @ orthogonal_blocks(dimension, dimension, rng) for size in sizes]
    )


def design_seconds(count: int, dimension: int, design: Design) -> float:
    """The rough cost of optimising a design that is not in the cache."""
    design, size = default_design(dimension) if design == "auto" else design, min(count, _LARGEST_DESIGN)
    if design not in ("distance", "spherical") or count <= dimension or dimension == 1:
        return 0.0
    harmonic = 3e-7 * size**2 * design_degree(size, dimension) if design == "spherical" else 0.0
    return 2e-8 * size * dimension * (size + 500) + harmonic


def _normalised(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def orthogonal_blocks(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Rows of independent, uniformly random orthogonal matrices."""
    size = min(count, dimension)
    q, r = np.linalg.qr(rng.standard_normal((-(-count // size), dimension, size)))
    signs = np.sign(np.diagonal(r, axis1=1, axis2=2))
    return np.asarray((q * signs[:, None]).transpose(0, 2, 1).reshape(-1, dimension)[:count])


def sobol_normals(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Standard normal vectors from a scrambled Sobol sequence."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    uniform = qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count]
    return np.asarray(ndtri(uniform + 2.0**-31))


@lru_cache(maxsize=32)
def _cached(design: str, count: int, dimension: int) -> Array:
    """An optimised design, which depends on nothing but its size. The file only saves time."""
    path = platformdirs.user_cache_path("distkern") / f"{design}-{dimension}-{count}-v{_CACHE_VERSION}.npz"
    with contextlib.suppress(Exception), np.load(path) as stored:  # The archive's checksum catches damage.
        return np.asarray(stored["directions"])
    with single_threaded_blas():
        directions = orthogonal_blocks(count, dimension, np.random.default_rng(0))
        # In a few dimensions the design is so good that an unfinished optimisation would show in the error.
        directions = _minimise(_distance_energy, directions, 2000 if design == "distance" and dimension <= 4 else 200)
        if design == "spherical":
            directions = _minimise(_harmonic_energy, directions, 1000)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            np.savez(file, directions=directions)
        os.replace(file.name, path)
    return directions


def _minimise(energy: Callable[[Array], tuple[float, Array]], start: Array, steps: int) -> Array:
    from scipy.optimize import minimize

    def objective(flat: Array) -> tuple[float, Array]:
        vectors = flat.reshape(start.shape)
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        directions = vectors / norms
        value, gradient = energy(directions)
        tangent = gradient - directions * (gradient * directions).sum(axis=1, keepdims=True)
        return value, (tangent / norms).ravel()

    options = {"maxiter": steps, "ftol": 0, "gtol": 0}
    return _normalised(
        minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(start.shape)
    )


def _distance_energy(directions: Array) -> tuple[float, Array]:
    """Minus the sum of the distances between the directions and their opposites, and its gradient."""
    both = np.concatenate([directions, -directions])
    gradient = 2 * CPU.gradients(Riesz(), both, directions, np.ones(len(both)))
    # The energy is homogeneous of degree 1, so Euler's identity gives its value.
    return float((gradient * directions).sum()), gradient


def design_degree(count: int, dimension: int) -> int:
    """The even degree to which `count` directions integrate exactly, with a fifth of their freedom left to spare."""
    degree = 0
    while math.comb(degree + 2 + dimension - 1, dimension - 1) - 1 <= 0.8 * count * (dimension - 1):
        degree += 2
    return degree


def _harmonic_energy(directions: Array) -> tuple[float, Array]:
    """The summed squares of the directions' even spherical harmonics up to the degree, which a design makes 0."""
    count, dimension = directions.shape
    slopes = directions @ directions.T
    # The zonal harmonics of even degree up to t add up to the Gegenbauer polynomial C_t^(d/2).
    value = _gegenbauer_in_place(slopes, design_degree(count, dimension), dimension / 2)
    return value / count, 2 * slopes @ directions / count


@jit_reordered
def _gegenbauer_in_place(cosines: Array, degree: int, order: float) -> float:
    """Replaces each entry by the derivative of C_degree^order there, and returns the sum of the values less 1."""
    total = 0.0
    older, old = np.empty(cosines.shape[1]), np.empty(cosines.shape[1])
    for row in cosines:
        # The polynomials of order + 1 give both the value and the derivative.
        older[:], old[:] = 0.0, 1.0
        for n in range(1, degree):
            a, b = 2 * (n + order) / n, (n + 2 * order) / n
            for j in range(len(row)):
                older[j], old[j] = old[j], a * row[j] * old[j] - b * older[j]
        for j in range(len(row)):
            total += 2 * order / degree * (row[j] * old[j] - older[j]) - 1
            row[j] = 2 * order * old[j]
    return total
