"""Lays blocks of points out for the loops in differences.cu, and undoes that for their results."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of
from distkern.devices.cuda.programs import (
    THREADS,
    Program,
    constants_of,
    cut_sources,
    in_groups,
    in_tiles,
    padded_rows,
)
from distkern.devices.framed import Framed
from distkern.devices.frames import DOUBLE, SINGLE
from distkern.kernels.formula import Formula

_ROWS = 2
BLOCK = THREADS * _ROWS
# With more weight columns than this, it is cheaper to evaluate the kernel once, in tiles, and multiply by cuBLAS.
MOST_FUSED_COLUMNS = 12
# Such a tile: few enough sources for a float32 sum, and enough targets to outlast a launch.
_TILE_SOURCES, _TILE_TARGETS = 1024, 16384
# In a mutual sum each warp leaves its own sums at the sources. A launch makes at most this many.
_WARP_SUMS = 2**25


def _tile_size(dtype: np.dtype[Any]) -> int:
    return 16 if dtype == SINGLE else 8


def program(loop: str, formula: Formula, dtype: np.dtype[Any], columns: int = 1) -> Program:
    macros = ((loop, 1), ("ROWS", _ROWS), ("TILE", _tile_size(dtype)), ("COLUMNS", columns))
    return Program("differences.cu", dtype, macros, formula.steps)


@dataclass(frozen=True, eq=False)
class Differences:
    """Two blocks of points and a formula, ready for the loops."""

    framed: Framed
    formula: Formula
    targets: Array  # (blocks, d, BLOCK)
    sources: Array  # (tiles, d, tile size)
    stretch: Array
    constants: Array

    @classmethod
    def prepare(cls, framed: Framed, formula: Formula) -> "Differences":
        xp, frame = module_of(framed.sources), framed.frame
        centre, factors = xp.asarray(frame.centre), xp.asarray(frame.factors)
        targets, sources = (
            in_tiles(((points - centre) * factors).astype(frame.dtype, copy=False), size)
            for points, size in ((framed.targets, BLOCK), (framed.sources, _tile_size(frame.dtype)))
        )
        stretch = xp.asarray(np.append(frame.stretch, 1).astype(frame.dtype))
        return cls(framed, formula, targets, sources, stretch, constants_of(xp, formula, frame.dtype))

    def _run(self, loop: str, *arguments: Any, outputs: int, groups: int = 1, columns: int = 1) -> Array:
        """So many float64 outputs for each span of sources and each target."""
        blocks = len(self.targets)
        spans, span = cut_sources(len(self.sources), blocks * groups, outputs * blocks * BLOCK)
        out: Array = module_of(self.targets).zeros((spans, outputs, blocks * BLOCK))
        self._launch(loop, columns, (blocks, spans, groups), span, *arguments, out)
        return out[:, :, : len(self.framed.targets)]

    def _launch(self, loop: str, columns: int, grid: tuple[int, ...], span: int, *arguments: Any) -> None:
        frame, (tiles, width, _) = self.framed.frame, self.sources.shape
        pairs = (self.targets, self.sources, self.stretch, len(frame.stretch), self.constants)
        program(loop, self.formula, frame.dtype, columns).launch(
            grid, *pairs, frame.dtype.type(frame.factor), width, tiles, span, *arguments
        )

    def _by_tile(self, values: Array, fill: float) -> Array:
        return in_tiles(values, self.sources.shape[2], fill)

    def sums(self, weights: Array) -> Array:
        if weights.shape[1] > MOST_FUSED_COLUMNS:
            return self._sums_by_tiles(weights)
        grouped, columns = in_groups(weights)
        outputs = grouped.shape[1]
        out = self._run("SUMS", self._by_tile(grouped, 0), outputs=outputs, groups=outputs // columns, columns=columns)
        sums: Array = out.sum(axis=0)[: weights.shape[1]].T
        return sums

    def _sums_by_tiles(self, weights: Array) -> Array:
        size = self.sources.shape[2]
        weights = padded_rows(weights, size, 0)
        sums: Array = module_of(weights).zeros((len(self.targets) * BLOCK, weights.shape[1]))
        for top in range(0, len(sums), _TILE_TARGETS):
            targets = self.targets[top // BLOCK : (top + _TILE_TARGETS) // BLOCK]
            rows = sums[top : top + _TILE_TARGETS]
            for left in range(0, len(weights), _TILE_SOURCES):
                tile = replace(
                    self, targets=targets, sources=self.sources[left // size : (left + _TILE_SOURCES) // size]
                )
                rows += tile._padded_matrix().T @ weights[left : left + _TILE_SOURCES]
        return sums[: len(self.framed.targets)]

    def mutual_sums(self, weights: Array, target_weights: Array) -> tuple[Array, Array]:
        """The sums at the targets and at the sources, for one weight column."""
        xp, by_tile, own = module_of(weights), self._by_tile(weights, 0), padded_rows(target_weights, BLOCK, 0)
        warps, sources = THREADS // 32, by_tile.size
        at_targets, at_sources = [], xp.zeros(sources)
        step = max(1, _WARP_SUMS // (warps * sources))
        for first in range(0, len(self.targets), step):
            part = replace(self, targets=self.targets[first : first + step])
            by_warp = xp.empty((len(part.targets) * warps, sources), weights.dtype)
            at_targets.append(part._run("MUTUAL_SUMS", by_tile, own[first * BLOCK :], by_warp, outputs=1).sum(axis=0))
            at_sources += by_warp.sum(axis=0, dtype=DOUBLE)
        return xp.concatenate(at_targets, axis=1).T[: len(target_weights)], at_sources[: len(weights), None]

    def log_sums(self, log_weights: Array, skipped: Array | None) -> tuple[Array, Array]:
        xp = module_of(log_weights)
        skipped = xp.full(len(self.framed.targets), -1, np.int64) if skipped is None else skipped
        arguments = self._by_tile(log_weights, -np.inf), padded_rows(skipped, BLOCK), np.finfo(log_weights.dtype).min
        out = self._run("LOG_SUMS", *arguments, outputs=2)
        peaks = out[:, 0].max(axis=0)
        return peaks, (out[:, 1] * xp.exp(out[:, 0] - peaks)).sum(axis=0)

    def slope_sums(self, weights: Array) -> Array:
        sums: Array = self._run("SLOPE_SUMS", self._by_tile(weights, 0), outputs=self.sources.shape[1]).sum(axis=0).T
        return sums

    def _padded_matrix(self) -> Array:
        blocks, (tiles, _, size) = len(self.targets), self.sources.shape
        out: Array = module_of(self.targets).empty((tiles * size, blocks * BLOCK), self.targets.dtype)
        spans, span = cut_sources(tiles, blocks, 1)
        self._launch("MATRIX", 1, (blocks, spans), span, out)
        return out

    def matrix(self, dtype: np.dtype[Any]) -> Array:
        matrix = self._padded_matrix()[: len(self.framed.sources), : len(self.framed.targets)]
        return matrix.astype(dtype, order="C", copy=False)
