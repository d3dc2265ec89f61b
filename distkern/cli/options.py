"""The options that commands share. Each decorator turns its options into one argument, or into a context."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from typing import Any

import click
import dask.config
import numpy as np

from distkern.data import Destination
from distkern.engine.local_cluster import local_cluster
from distkern.kernels import KERNELS

Command = Callable[..., Any]


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def parse_lengths(text: str) -> Any:
    """A number, numbers separated by commas, or the name of a rule."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        return text
    return numbers[0] if len(numbers) == 1 else numbers


def kernel_options(command: Command) -> Command:
    """Gives the command `kernel`, a kernel object."""

    @functools.wraps(command)
    def wrapper(kernel: str, **arguments: Any) -> Any:
        given = {name: arguments.pop(name) for name in ("scale", "nu", "beta", "exponent")}
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() - {field.name for field in fields(KERNELS[kernel])}:
            raise click.UsageError(f"--{name} does not apply to the {kernel} kernel.")
        return command(kernel=KERNELS[kernel](**given), **arguments)

    return with_options(
        wrapper,
        click.option("--kernel", type=click.Choice(list(KERNELS)), default="gaussian", show_default=True),
        click.option(
            "--scale",
            type=parse_lengths,
            metavar="S",
            help="A length, one per column (1,2.5), or median (the default).",
        ),
        click.option("--nu", type=float, help="The Matérn kernel's smoothness."),
        click.option("--beta", type=float, help="The Cauchy kernel's exponent."),
        click.option("--exponent", type=float, help="The Riesz kernel's exponent."),
    )


def run_options(command: Command) -> Command:
    """Runs the command where the options say, and gives it `reading`, the keyword arguments for opening points."""

    @functools.wraps(command)
    def wrapper(
        scheduler: str | None,
        workers: int | None,
        device: str | None,
        memory: str | None,
        missing_chunks: str,
        **arguments: Any,
    ) -> Any:
        if scheduler and workers:
            raise click.UsageError("Give --scheduler or --workers, not both.")
        settings = {"distkern.device": device, "distkern.memory": memory}
        with ExitStack() as stack:
            stack.enter_context(dask.config.set({key: value for key, value in settings.items() if value}))
            if scheduler:
                from distributed import Client

                stack.enter_context(Client(scheduler))
            elif workers:
                stack.enter_context(local_cluster(workers))
            return command(reading={"missing_chunks": missing_chunks}, **arguments)

    return with_options(
        wrapper,
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
        click.option(
            "--workers", type=click.IntRange(1), help="Start so many local worker processes. By default, threads."
        ),
        click.option(
            "--device", type=click.Choice(["auto", "cpu", "cuda"]), help="By default, a GPU where there is one."
        ),
        click.option("--memory", metavar="SIZE", help="The budget for each thread, such as 256MB."),
        click.option(
            "--missing-chunks",
            type=click.Choice(["raise", "fill"]),
            default="raise",
            help="fill: read absent chunks as the fill value.",
        ),
    )


def output_options(command: Command) -> Command:
    """Gives the command `out` and `overwrite`."""
    return with_options(
        command,
        click.option("--out", "-o", metavar="PATH", help="Where to write the result. By default it is printed."),
        click.option("--overwrite", is_flag=True, help="Replace an existing result."),
    )


seed_option = click.option("--seed", "random_state", type=click.IntRange(0), default=0, show_default=True)


class RowOutput:
    """Where a command's rows go. Pass `destination` to the library as `out=`, then hand its values to `deliver`."""

    def __init__(self, out: str | None) -> None:
        self.destination: Destination | None = out

    def deliver(self, values: Any, name: str) -> None:
        """Prints the values, whose columns are called `name`, unless they were written."""
        if self.destination is None:
            np.savetxt(sys.stdout, np.asarray(values), fmt="%.17g", delimiter=",")


@contextmanager
def row_output(out: str | None, overwrite: bool) -> Iterator[RowOutput]:
    """For a command that gives one row of results for each row of input."""
    yield RowOutput(out)
