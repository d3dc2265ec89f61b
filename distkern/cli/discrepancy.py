"""distkern mmd | mmd-test | mmd-flow"""

import json
from typing import Any

import click

from distkern.cli.options import ATTENTION, kernel_options, output_options, run_options, seed_option
from distkern.cli.rows import row_output
from distkern.cli.sums import method_options
from distkern.data import as_points
from distkern.data.saved import encode_kernel
from distkern.discrepancy import mmd, mmd_flow, mmd_test
from distkern.discrepancy.testing import METHODS


def _report(result: Any, *names: str) -> None:
    click.echo(json.dumps({name: getattr(result, name) for name in names} | {"kernel": encode_kernel(result.kernel)}))


@click.command("mmd")
@click.argument("x")
@click.argument("y")
@click.option("--unbiased", is_flag=True, help="Leave out the pair of each row with itself.")
@click.option("--x-weights", metavar="PATH", help="One weight for each row of X.")
@click.option("--y-weights", metavar="PATH", help="One weight for each row of Y.")
@click.option("--rtol", type=float, help="The error allowed, relative to the squared MMD. By default it is exact.")
@kernel_options
@seed_option
@run_options
def mmd_command(x: str, y: str, reading: Any, **arguments: Any) -> None:
    """Print the maximum mean discrepancy between X and Y, as JSON."""
    _report(mmd(x, y, **arguments, **reading), "value", "squared", "error", "method")


@click.command("mmd-test")
@click.argument("x")
@click.argument("y")
@click.option("--permutations", type=int, default=999, show_default=True)
@click.option("--method", type=click.Choice(METHODS), default="auto", show_default=True)
@click.option("--landmarks", type=int, default=1024, show_default=True, help="How many, for that method.")
@click.option(
    "--alpha", type=click.FloatRange(0, 1, min_open=True), help="Exit with status 3 if the p-value is at most this."
)
@kernel_options
@seed_option
@run_options
def mmd_test_command(x: str, y: str, alpha: float | None, reading: Any, **arguments: Any) -> None:
    """Test whether X and Y come from one distribution, and print the outcome as JSON."""
    if alpha is not None and alpha * (arguments["permutations"] + 1) < 1:
        raise click.UsageError(
            f"No p-value can reach --alpha {alpha:g} with so few permutations. Raise --permutations."
        )
    result = mmd_test(x, y, **arguments, **reading)
    _report(result, "statistic", "pvalue", "method")
    if alpha is not None and result.pvalue <= alpha:
        raise SystemExit(ATTENTION)


@click.command("mmd-flow")
@click.argument("particles")
@click.argument("target")
@click.option("--steps", type=int, default=100, show_default=True)
@click.option("--step-size", type=float, help="By default each particle adapts its own.")
@click.option("--momentum", type=float, default=0.9, show_default=True)
@click.option("--target-weights", metavar="PATH", help="One weight for each row of TARGET.")
@kernel_options
@method_options
@output_options
@run_options
def mmd_flow_command(particles: str, target: str, out: str | None, reading: Any, **arguments: Any) -> None:
    """Move PARTICLES towards TARGET by gradient descent on the MMD."""
    start = as_points(particles, "particles", **reading)
    with row_output(out, arguments["overwrite"]) as output:
        result = mmd_flow(start, target, out=output.destination, **arguments, **reading)
        output.deliver(result.points, start.columns or "x")
    click.echo(f"squared MMD from {result.history[0]:.3g} to {result.history[-1]:.3g}", err=True)
