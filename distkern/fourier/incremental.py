"""The dimension-incremental FFT of Potts and Volkmer (Appl. Comput. Harmon. Anal. 41, 2016).

With the coordinates after t held at an anchor, f is a function of the first t whose frequencies are the prefixes of
its own. Step t extends the prefixes that it has by the frequencies seen along axis t, reads all those candidates from
one lattice that separates them, and keeps the large ones. Terms with one prefix can cancel at an anchor, so several
anchors are tried; none can at the origin if the coefficients' real parts share a sign, and their imaginary parts do.
"""

from collections.abc import Iterator

import numpy as np

from distkern.arrays import Array
from distkern.fourier.frequencies import LARGEST_INTEGER
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.lattices import Lattice, first_separating, spectrum_of
from distkern.fourier.sampling import OutOfSamplesError, Sampler

# Trials are made in runs of this many, and this many nodes are sampled in one request.
_RUN, _REQUEST = 4096, 2**21


def spread_anchors(count: int, dim: int, rng: np.random.Generator) -> Array:
    """Uniform points with one in each of `count` slices of every axis, so that not all miss a narrow peak."""
    slices = rng.permuted(np.tile(np.arange(count), (dim, 1)), axis=1).T
    anchors: Array = (slices + rng.random((count, dim))) / count
    return anchors


def _smallest(offsets: Array, last: Array, start: int, component: int | None = None, size: int | None = None) -> int:
    """The smallest component, or the smallest size, whichever is not given, at which all bins differ."""
    while True:
        trials = np.arange(start, start + _RUN)
        components, sizes = (trials if given is None else np.full(_RUN, given) for given in (component, size))
        found = first_separating(offsets, last, components, sizes)
        if found >= 0:
            return start + found
        start += _RUN


def _spectra(sampler: Sampler, generator: Array, size: int, anchors: Array) -> Iterator[Array]:
    lattices = [Lattice(generator, size, anchor) for anchor in anchors]
    step = max(1, _REQUEST // size)
    for start in range(0, len(lattices), step):
        yield from map(spectrum_of, sampler(lattices[start : start + step]))


def _large(values: Array, threshold: float, terms: int | None) -> Array:
    """Which values are above `threshold` times the largest, and among the `terms` largest."""
    sizes = np.abs(values)
    kept: Array = sizes > threshold * sizes.max(initial=0)
    if terms is not None and kept.sum() > terms:
        kept[np.argpartition(-sizes, terms)[terms:]] = False
    return kept


def incremental_fft(
    sampler: Sampler, domain: IndexSet, threshold: float, terms: int | None, anchors: Array
) -> tuple[Array, Array]:
    """The frequencies and coefficients that are found from these anchors."""
    dim, line = domain.dim, np.arange(-domain.max_frequency, domain.max_frequency + 1)
    # The order of the rows only decides how soon a trial meets its first clash.
    shuffle = np.random.default_rng(0).permutation
    prefixes, generator, size = np.zeros((1, 0), np.int64), np.zeros(dim, np.int64), 1
    for axis in range(dim):
        along = np.arange(dim) == axis
        spectra = _spectra(sampler, along.astype(np.int64), len(line), np.where(along, 0, anchors))
        seen = line[np.any([_large(spectrum[line], threshold, terms) for spectrum in spectra], axis=0)]
        generator[axis], width = size, _smallest(seen, seen, max(1, len(seen)), component=0)
        if size * width > min(LARGEST_INTEGER, sampler.limit):
            raise OutOfSamplesError(
                f"Coordinate {axis} needs a lattice of {size * width} nodes, which exceeds max_samples or 2^31. "
                'Raise threshold, lower terms, or use method="auto".'
            )
        parents, last = np.nonzero(np.abs(seen) <= domain.reach(prefixes)[:, None])
        rows = np.column_stack([prefixes[parents], seen[last]])
        if axis or dim == 1:
            size *= width
            bins = Lattice(generator, size).bins(rows)
            shifts = np.where(np.arange(dim) <= axis, 0, anchors)
            if axis == dim - 1:
                coefficients = next(_spectra(sampler, generator, size, shifts[:1]))[bins]
                kept = _large(coefficients, threshold, terms)
                return rows[kept], coefficients[kept]
            spectra = _spectra(sampler, generator, size, shifts)
            rows = rows[np.any([_large(spectrum[bins], threshold, terms) for spectrum in spectra], axis=0)]
        if not len(rows):
            break
        prefixes = shuffle(rows)
        offsets = prefixes[:, :-1] @ generator[:axis]
        generator[axis] = _smallest(offsets, prefixes[:, -1], 0, size=size if axis else width)
        size = _smallest(offsets, prefixes[:, -1], len(prefixes), component=generator[axis])
    return np.zeros((0, dim), np.int64), np.zeros(0, complex)
