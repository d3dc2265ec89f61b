"""Seeds, and random numbers that belong to a row, so that they do not depend on how the rows are cut into blocks."""

from typing import TypeAlias

import numpy as np

from distkern.arrays import Array
from distkern.compiling import jit

RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def as_seed(random_state: RandomState) -> int:
    """A whole number from which each random step seeds a generator of its own. None draws a fresh one."""
    if isinstance(random_state, int | np.integer):
        if random_state < 0:
            raise ValueError(f"random_state must not be negative; got {random_state}.")
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**63))


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    """A generator of its own for each random step, so that changing one step leaves the others alone."""
    return np.random.default_rng([seed, *numbers, *purpose.encode()])


def exponentials(seed: tuple[int, ...], start: int, stop: int) -> Array:
    """An exponential random number for each of these rows.

    The n rows with the largest weight / number are a sample in proportion to the weights, without replacement.
    """
    uniform = np.random.Generator(np.random.PCG64(seed).advance(start)).random(stop - start)
    return np.asarray(-np.log(uniform * (1 - 2.0**-52) + 2.0**-53))


@jit
def mixed(bits: np.uint64) -> np.uint64:
    """A hash of 64 bits: the finaliser of SplitMix64, by Steele, Lea and Flood."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit
def spaced(number: int) -> np.uint64:
    """SplitMix64's state after so many steps. Neighbouring numbers need that before they are `mixed`."""
    return np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
