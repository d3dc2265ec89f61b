"""The landmark sum, with or without slices of its residual."""

from distkern.sums.landmarks.method import Landmarks

__all__ = ["Landmarks"]
