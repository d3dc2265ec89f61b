"""Points in, results out."""

from distkern.data.files.finding import is_table_file
from distkern.data.files.ingesting import ingest
from distkern.data.files.reading import read_table
from distkern.data.files.writing import write_table
from distkern.data.inputs import PointsLike, Reading, as_points, as_targets, as_weights, labelled
from distkern.data.outputs import Destination, Output, open_output
from distkern.data.points import MemoryPoints, Points, Scaling
from distkern.data.remote import HidesCredentials, StoreError
from distkern.data.saved import Saveable, load

__all__ = [
    "Destination",
    "HidesCredentials",
    "MemoryPoints",
    "Output",
    "Points",
    "PointsLike",
    "Reading",
    "Saveable",
    "Scaling",
    "StoreError",
    "as_points",
    "as_targets",
    "as_weights",
    "ingest",
    "is_table_file",
    "labelled",
    "load",
    "open_output",
    "read_table",
    "write_table",
]
