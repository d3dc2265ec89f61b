"""Points in, results out."""

from distkern.data.inputs import PointsLike, Reading, as_points, as_targets, as_weights
from distkern.data.outputs import Destination, Output, open_output
from distkern.data.points import MemoryPoints, Points
from distkern.data.saved import Saveable, load

__all__ = [
    "Destination",
    "MemoryPoints",
    "Output",
    "Points",
    "PointsLike",
    "Reading",
    "Saveable",
    "as_points",
    "as_targets",
    "as_weights",
    "load",
    "open_output",
]
