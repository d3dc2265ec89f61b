"""distkern sum | plan | distortion"""

import functools
from typing import Any

import click

from distkern.cli.options import Command, kernel_options, output_options, run_options, seed_option, with_options
from distkern.cli.rows import row_output
from distkern.quadrature.distortion import distortion
from distkern.sums import Features, Fourier, Landmarks, Sliced, SumResult, kernel_gradient, kernel_sum, plan
from distkern.sums.api import METHODS
from distkern.sums.directions import DESIGNS
from distkern.sums.problem import Method

# The options that size each method, and the method that each implies.
_SIZES = {
    "sliced": {"directions", "design"},
    "landmarks": {"landmarks", "directions"},
    "features": {"features", "design"},
    "fourier": {"modes"},
}
_IMPLIED = {"landmarks": "landmarks", "features": "features", "modes": "fourier"}

_gradient_option = click.option("--gradient", is_flag=True, help="The gradient of each sum in its target instead.")


def _sized_method(name: str, design: Any, **sizes: int | None) -> str | Method:
    """The method that these options describe. A size implies its method."""
    given = {option for option, value in {"design": design, **sizes}.items() if value is not None}
    if not given:
        return name
    if name == "auto":
        name = next((method for option, method in _IMPLIED.items() if option in given), "sliced")
    for option in sorted(given - _SIZES.get(name, set())):
        raise click.UsageError(f"--{option} does not apply to --method {name}.")
    if name == "landmarks":
        return Landmarks(sizes["landmarks"], sizes["directions"])
    if name == "features":
        return Features(sizes["features"], design or Features.design)
    return Fourier(sizes["modes"]) if name == "fourier" else Sliced(sizes["directions"], design or Sliced.design)


def method_options(command: Command) -> Command:
    """Gives the command `method`, `rtol` and `random_state`."""

    @functools.wraps(command)
    def wrapper(method: str, design: str | None, **arguments: Any) -> Any:
        sizes = {option: arguments.pop(option) for option in ("directions", *_IMPLIED)}
        return command(method=_sized_method(method, design, **sizes), **arguments)

    return with_options(
        wrapper,
        click.option("--method", type=click.Choice(list(METHODS)), default="auto", show_default=True),
        click.option("--rtol", type=float, help="The relative L2 error allowed."),
        click.option("--directions", type=click.IntRange(1), help="Slice along so many directions."),
        click.option("--landmarks", type=click.IntRange(1), help="Interpolate from so many landmarks."),
        click.option("--features", type=click.IntRange(1), help="Draw so many random Fourier features."),
        click.option("--modes", type=click.IntRange(1), help="Sum by NUFFT, with so many cells across the points."),
        click.option("--design", type=click.Choice(DESIGNS), help="How the directions or features are spread."),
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
@_gradient_option
@_sum_options
def sum_command(sources: str, targets: str | None, gradient: bool, **arguments: Any) -> None:
    """Sum the kernel over SOURCES at each of TARGETS, by default the sources."""
    function, name = (kernel_gradient, "gradient") if gradient else (kernel_sum, "sum")
    _compute(function, name, sources, targets, **arguments)


@click.command("plan")
@click.argument("sources")
@click.argument("targets", required=False)
@_gradient_option
@_sum_options
def plan_command(sources: str, targets: str | None, reading: Any, **arguments: Any) -> None:
    """Show what `sum` would do: method and why, tasks, reading, memory and time."""
    click.echo(plan(sources, targets, **arguments, **reading))


@click.command("distortion")
@click.argument("points")
@_sum_options
def distortion_command(points: str, **arguments: Any) -> None:
    """Compute S·ω, the weighted mean of the squared kernel, at each of POINTS."""
    _compute(distortion, "distortion", points, **arguments)
