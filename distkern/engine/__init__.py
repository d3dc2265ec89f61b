"""Runs folds and maps over blocks of rows, as one Dask graph, on whichever scheduler is current."""

from distkern.data.calls import resumable
from distkern.engine.blocks import Block
from distkern.engine.draws import Draw, draw_by_weight
from distkern.engine.drivers import add, collect_rows, fold, fold_pairs, map_items, map_pairs, map_rows
from distkern.engine.layout import Phase, Work, plan_fold_pairs, plan_map_pairs, plan_rows
from distkern.engine.rows import check_before, plan_check, sample, sample_indices, take
from distkern.engine.weights import weigh

__all__ = [
    "Block",
    "Draw",
    "Phase",
    "Work",
    "add",
    "check_before",
    "collect_rows",
    "draw_by_weight",
    "fold",
    "fold_pairs",
    "map_items",
    "map_pairs",
    "map_rows",
    "plan_check",
    "plan_fold_pairs",
    "plan_map_pairs",
    "plan_rows",
    "resumable",
    "sample",
    "sample_indices",
    "take",
    "weigh",
]
