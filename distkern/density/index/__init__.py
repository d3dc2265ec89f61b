"""A data structure that answers density queries to a relative error from a few of the points."""

from distkern.density.index.building import build_index
from distkern.density.index.structure import DensityIndex

__all__ = ["DensityIndex", "build_index"]
