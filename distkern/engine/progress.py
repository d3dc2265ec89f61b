"""The progress bar, for an application's own iterations."""

from distkern.data.progress import progress

__all__ = ["progress"]
