"""distkern thin"""

from pathlib import Path
from typing import Any

import click

from distkern.cli.options import kernel_options, output_options, run_options, seed_option
from distkern.cli.rows import check_saved, write_rows
from distkern.coresets import Coreset, thin
from distkern.coresets.api import METHODS
from distkern.coresets.halving import HALVERS
from distkern.coresets.powers import VARIANTS
from distkern.data import is_table_file


def _axes_for(plot: Path, overwrite: bool) -> Any:
    """Made before the work starts, so that a plot that cannot be written costs no time."""
    if plot.exists() and not overwrite:
        raise FileExistsError(f"{plot} already exists. Choose another path, or pass --overwrite.")
    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
        raise click.UsageError("--plot must name a .png, .svg or .pdf file in a folder that exists.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise click.UsageError("--plot needs matplotlib: pip install 'distkern[plot]'.") from None
    return Figure(layout="constrained").subplots()


def _table(coreset: Coreset) -> dict[Any, Any]:
    """The input's columns keep their names; ours give way."""
    names, prefix = coreset.columns or (), ""
    while f"{prefix}index" in names or f"{prefix}weight" in names:
        prefix += "coreset_"
    return {f"{prefix}index": coreset.indices, f"{prefix}weight": coreset.weights, names or "x": coreset.points}


@click.command("thin")
@click.argument("points")
@click.argument("size", type=int)
@kernel_options
@click.option("--method", type=click.Choice(METHODS), default="auto", show_default=True)
@click.option("--weighted", is_flag=True, help="Give the rows optimal weights, in place of equal ones.")
@click.option("--weights", metavar="PATH", help="How much each input row counts.")
@click.option("--variant", type=click.Choice(VARIANTS), help="The kernel that splits.")
@click.option("--power", type=float, help="The power of the kernel, for the variants power and kt+.")
@click.option("--halver", type=click.Choice(list(HALVERS)), help="The walk that splits.")
@click.option("--oversampling", type=int, metavar="G", help="Choose among 2^(G+1) rows for each place.")
@click.option("--passes", type=int, help="Passes of swaps.")
@click.option("--delta", type=float, default=0.5, show_default=True, help="The kernel halver's failure probability.")
@click.option("--mmd/--no-mmd", default=True, help="Measure the MMD, in one more pass. This is the default.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the first two columns here.")
@seed_option
@output_options
@run_options
def thin_command(
    points: str, size: int, mmd: bool, plot: Path | None, out: str | None, overwrite: bool, reading: Any, **options: Any
) -> None:
    """Pick SIZE rows that stand for all of POINTS.

    A table gets each row's number from 0, its weight and its values. A .zarr gets the whole result, for distkern.load.
    """
    check_saved(out, overwrite)
    axes = plot and _axes_for(plot, overwrite)
    coreset = thin(points, size, **options, **reading)
    if out is None or is_table_file(out):
        write_rows(out, _table(coreset), overwrite)
    else:
        coreset.save(out, overwrite=overwrite, mmd=mmd)
    summary = f"{len(coreset)} of {coreset.input_rows} rows by {coreset.method}"
    if mmd:
        marked = f" (estimated, ± {coreset.mmd_error:.1g})" if coreset.mmd_estimated else ""
        summary += f", MMD {coreset.mmd:.3g}{marked} against {coreset.random_mmd:.3g} for random rows"
    click.echo(summary, err=True)
    if axes:
        coreset.plot(ax=axes).figure.savefig(plot)
