"""distkern sum | plan | distortion"""

import functools
from typing import Any

import click

from distkern.cli.options import (
    Command,
    kernel_options,
    output_options,
    row_output,
    run_options,
    seed_option,
    with_options,
)
from distkern.quadrature.distortion import distortion
from distkern.sums import Sliced, SumResult, kernel_sum, plan
from distkern.sums.api import METHODS
from distkern.sums.directions import DESIGNS


def method_options(command: Command) -> Command:
    """Gives the command `method`, `rtol` and `random_state`."""

    @functools.wraps(command)
    def wrapper(method: Any, directions: int | None, design: Any, **arguments: Any) -> Any:
        if directions or design:
            if method not in ("auto", "sliced"):
                raise click.UsageError("--directions and --design belong to --method sliced.")
            method = Sliced(directions, design or "auto")
        return command(method=method, **arguments)

    return with_options(
        wrapper,
        click.option("--method", type=click.Choice(list(METHODS)), default="auto", show_default=True),
        click.option("--rtol", type=float, help="The relative L2 error allowed."),
        click.option("--directions", type=click.IntRange(1), help="Slice along so many directions."),
        click.option("--design", type=click.Choice(DESIGNS), help="How the directions are spread."),
        seed_option,
    )


def _sum_options(command: Command) -> Command:
    weights = click.option("--weights", metavar="PATH", help="One row of weights for each source.")
    return with_options(command, weights, kernel_options, method_options, output_options, run_options)


def _compute(function: Any, name: str, *points: Any, out: str | None, reading: Any, **arguments: Any) -> None:
    with row_output(out, arguments["overwrite"]) as output:
        result: SumResult = function(*points, out=output.destination, **arguments, **reading)
        output.deliver(result.values, name)
    click.echo(f"{result.values.shape[0]} rows by {result.method}, relative error {result.error:.2g}", err=True)


@click.command("sum")
@click.argument("sources")
@click.argument("targets", required=False)
@_sum_options
def sum_command(sources: str, targets: str | None, **arguments: Any) -> None:
    """Sum the kernel over SOURCES at each of TARGETS, by default the sources."""
    _compute(kernel_sum, "sum", sources, targets, **arguments)


@click.command("plan")
@click.argument("sources")
@click.argument("targets", required=False)
@_sum_options
def plan_command(sources: str, targets: str | None, reading: Any, **arguments: Any) -> None:
    """Show what `sum` would do: method, tasks, reading, memory and time."""
    click.echo(plan(sources, targets, **arguments, **reading))


@click.command("distortion")
@click.argument("points")
@_sum_options
def distortion_command(points: str, **arguments: Any) -> None:
    """Compute S·ω, the weighted mean of the squared kernel, at each of POINTS."""
    _compute(distortion, "distortion", points, **arguments)
