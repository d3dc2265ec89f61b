"""distkern sparsify"""

import warnings
from typing import Any, get_args

import click

from distkern.checks import ConvergenceWarning
from distkern.cli.options import ATTENTION, kernel_options, output_options, run_options, seed_option
from distkern.cli.rows import check_saved, write_rows
from distkern.data import is_table_file
from distkern.quadrature import sparsify
from distkern.quadrature.api import Solver
from distkern.quadrature.merging import Strategy


@click.command("sparsify")
@click.argument("points")
@click.option("--mass", type=float, help="κ: the weights' total, along the direction.")
@click.option("--penalty", type=float, help="α: the price of each unit of that total.")
@click.option("--size", type=click.IntRange(1), help="The number of nodes. Give one of these three.")
@click.option("--weights", metavar="PATH", help="ω, one for each row. By default 1/N.")
@click.option("--direction", metavar="PATH", help="The penalisation direction, one for each row. By default ones.")
@click.option("--distortion", metavar="PATH", help="S·ω, as `distkern distortion` wrote it.")
@click.option("--rtol", type=float, help="The relative error allowed to S·ω. By default it is exact.")
@click.option("--solver", type=click.Choice(get_args(Solver)), default="auto", show_default=True)
@click.option("--tol", type=float, help="The Frank-Wolfe gap at which to stop.")
@click.option("--max-iter", type=click.IntRange(1), help="The most passes, or exchange steps.")
@click.option("--merge", type=click.IntRange(1), metavar="N", help="Then merge down to so many nodes.")
@click.option("--strategy", type=click.Choice(get_args(Strategy)), default="strong", show_default=True)
@click.option("--rescale", is_flag=True, help="Then take the best multiple of the weights.")
@kernel_options
@seed_option
@output_options
@run_options
def sparsify_command(
    points: str,
    merge: int | None,
    strategy: Strategy,
    rescale: bool,
    out: str | None,
    overwrite: bool,
    reading: Any,
    **arguments: Any,
) -> None:
    """Find a few weighted rows of POINTS with nearly the same kernel operator.

    A .zarr holds the whole result; other outputs list row numbers and weights. Exits with 3 if not converged.
    """
    check_saved(out, overwrite)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = sparsify(points, **arguments, **reading)
    result = result if merge is None else result.merge(merge, strategy)
    result = result.rescaled() if rescale else result
    if out is None or is_table_file(out):
        write_rows(out, {"index": result.indices, "weight": result.weights}, overwrite)
    else:
        result.save(out, overwrite=overwrite)
    click.echo(repr(result), err=True)
    if not result.converged:
        raise SystemExit(ATTENTION)
