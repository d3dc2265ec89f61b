"""distkern kde"""

from functools import partial
from typing import Any

import click
import numpy as np

from distkern.cli.options import named_kernel, output_options, parse_lengths, run_options, seed_option
from distkern.cli.rows import row_output, write_rows
from distkern.data import as_points, as_targets, is_table_file
from distkern.kernels import KERNELS
from distkern.sums import Sliced
from distkern.sums.api import METHODS


@click.command("kde")
@click.argument("points")
@click.argument("queries", required=False)
@click.option(
    "--bandwidth",
    type=parse_lengths,
    default="scott",
    show_default=True,
    metavar="H",
    help="A length, one per column (1,2.5), scott, silverman or loo.",
)
@click.option(
    "--kernel",
    type=click.Choice([name for name, family in KERNELS.items() if family.decays]),
    default="gaussian",
    show_default=True,
)
@click.option("--nu", type=float, help="The Matérn kernel's smoothness.")
@click.option("--beta", type=float, help="The Cauchy kernel's exponent.")
@click.option("--weights", metavar="PATH", help="One weight for each of the points.")
@click.option("--method", type=click.Choice([*METHODS, "index"]), default="auto", show_default=True)
@click.option("--rtol", type=float, default=1e-3, show_default=True, help="The error allowed to a score.")
@click.option("--directions", type=click.IntRange(1), help="Slice along so many directions.")
@click.option("--normalize/--no-normalize", default=True, help="Without it, the log of the mean kernel value.")
@click.option("--nan-policy", type=click.Choice(["raise", "omit"]), default="raise", help="omit: such rows score NaN.")
@click.option("--loo", is_flag=True, help="Score each of the points from all the others.")
@click.option("--lowest", type=click.IntRange(1), metavar="K", help="Give the K lowest scores, with their rows.")
@seed_option
@output_options
@run_options
def kde_command(
    points: str,
    queries: str | None,
    kernel: str,
    nu: float | None,
    beta: float | None,
    weights: str | None,
    directions: int | None,
    loo: bool,
    lowest: int | None,
    out: str | None,
    overwrite: bool,
    reading: Any,
    **parameters: Any,
) -> None:
    """Score QUERIES, by default POINTS, by the log of the kernel density of POINTS."""
    from distkern.density import KernelDensity

    if loo and queries:
        raise click.UsageError("--loo scores POINTS themselves, so it takes no QUERIES.")
    if lowest and out and not is_table_file(out):
        raise click.UsageError("--lowest writes a small table, so --out must be a .csv or .parquet file.")
    if directions:
        if parameters["method"] not in ("auto", "sliced"):
            raise click.UsageError("--directions belongs to --method sliced.")
        parameters["method"] = Sliced(directions)
    density = KernelDensity(kernel=named_kernel(kernel, scale=1.0, nu=nu, beta=beta), **parameters, **reading)
    allow_nan = parameters["nan_policy"] == "omit"
    fitted = as_points(points, "points", allow_nan=allow_nan, **reading)
    targets = as_targets(queries, fitted, "queries", allow_nan=allow_nan, **reading) if queries else fitted
    density.fit(fitted, sample_weight=weights)
    click.echo(f"bandwidth {','.join(f'{length:.6g}' for length in np.atleast_1d(density.bandwidth_))}", err=True)
    if lowest:
        rows, scores = density.lowest(lowest, None if loo else targets)
        write_rows(out, {"row": rows, "log_density": scores}, overwrite)
        return
    score = density.loo_score_samples if loo else partial(density.score_samples, targets)
    with row_output(out, overwrite) as output:
        output.deliver(score(output.destination, overwrite=overwrite), "log_density")
