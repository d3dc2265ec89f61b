"""A task gets a span of rows and reads it block by block. Storage chunks, spans and blocks are separate sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from distkern.arrays import Array, on_gpu, to_host
from distkern.data import Points
from distkern.devices import CPU, current_device
from distkern.engine import interrupts

# Tables with the same rows, such as points and their weights. None stands for one that was not given.
Inputs: TypeAlias = Sequence[Points | None]


@dataclass(frozen=True, eq=False)
class Block:
    """Rows start to stop of each input, or None for an input that is None."""

    start: int
    stop: int
    arrays: tuple[Any, ...]

    def __len__(self) -> int:
        return self.stop - self.start

    def column(self, position: int, default: float = 1.0) -> Array:
        """The entries of an input with one column, in float64 on the host, or `default` if that input is None."""
        values = self.arrays[position]
        return np.full(len(self), default) if values is None else to_host(values)[:, 0].astype(np.float64)

    def locate(self, indices: Array) -> tuple[slice, Array]:
        """Which of some sorted row numbers fall in this block, and their positions in it."""
        found = slice(*np.searchsorted(indices, [self.start, self.stop]))
        return found, indices[found] - self.start


@dataclass(frozen=True, eq=False)
class Span:
    inputs: Inputs
    start: int
    stop: int
    block_rows: int
    buffer_bytes: int  # how far to read ahead to the end of a chunk, so that it is not decoded again for each block

    @property
    def in_memory(self) -> bool:
        return any(points is not None and points.in_memory for points in self.inputs)

    def portable(self) -> "Span":
        """This span without the rows of other spans."""
        sections = [points and points.section(self.start, self.stop) for points in self.inputs]
        return replace(self, inputs=sections)

    def __iter__(self) -> Iterator[Block]:
        blocks = self._blocks()
        if self.stop - self.start > self.block_rows and any(p is not None and p.decoding_bytes for p in self.inputs):
            blocks = current_device().read_ahead(blocks)
        for block in blocks:
            interrupts.check()
            yield block

    def block_ranges(self) -> list[tuple[int, int]]:
        return [(at, min(at + self.block_rows, self.stop)) for at in range(self.start, self.stop, self.block_rows)]

    def _blocks(self) -> Iterator[Block]:
        readers = [self._read(points) for points in self.inputs]
        for start, stop in self.block_ranges():
            yield Block(start, stop, tuple(map(next, readers)))

    def _read(self, points: Points | None) -> Iterator[Array | None]:
        buffer, first, end = np.empty(0), self.start, self.start
        for start, stop in self.block_ranges():
            if points is None or stop <= end:
                yield None if points is None else buffer[start - first : stop - first]
                continue
            left_over = buffer[start - first :].copy()
            ahead = min(-stop % points.chunk_rows, self.stop - stop, self.buffer_bytes // points.row_bytes)
            first, end = end, stop + ahead
            buffer = points.read(first, end)
            buffer = to_host(buffer) if on_gpu(buffer) and current_device() is CPU else buffer
            fresh = buffer[: stop - first]
            yield np.concatenate([left_over, fresh]) if len(left_over) else fresh
