"""The options that commands share. Each decorator turns its options into one argument, or into a context."""

import csv
import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

import click
import dask.config

from distkern.cli.rows import check_output
from distkern.config import setting
from distkern.engine import resumable
from distkern.engine.local_cluster import local_cluster
from distkern.kernels import KERNELS, Kernel

Command = Callable[..., Any]

# The exit status of a command that ran, and found what a script must not overlook: drift, damage or no convergence.
ATTENTION = 3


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


def named_kernel(name: str, **parameters: Any) -> Kernel:
    """The kernel with those of its options that were given."""
    given = {option: value for option, value in parameters.items() if value is not None}
    for option in given.keys() - {field.name for field in fields(KERNELS[name])}:
        raise click.UsageError(f"--{option} does not apply to the {name} kernel.")
    return KERNELS[name](**given)


def kernel_options(command: Command) -> Command:
    """Gives the command `kernel`, a kernel object."""

    @functools.wraps(command)
    def wrapper(kernel: str, **arguments: Any) -> Any:
        given = {name: arguments.pop(name) for name in ("scale", "nu", "beta", "exponent")}
        return command(kernel=named_kernel(kernel, **given), **arguments)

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


def file_options(command: Command) -> Command:
    """Says how the command's files are read, through `distkern.files`, and how much is logged."""

    @functools.wraps(command)
    def wrapper(verbose: bool, **arguments: Any) -> Any:
        given = {name: arguments.pop(f"file_{name}") for name in ("columns", "header", "decimal", "encoding", "array")}
        given = {name: value for name, value in given.items() if value is not None}
        if verbose:
            logging.basicConfig(format="%(asctime)s %(message)s")
            logging.getLogger("distkern").setLevel(logging.INFO)
        with dask.config.set({"distkern.files": setting("files") | given}):
            return command(**arguments)

    return with_options(
        wrapper,
        click.option(
            "--columns",
            "file_columns",
            type=lambda text: [name.strip() for name in next(csv.reader([text]))],
            metavar="A,B",
            help="Read these columns, by name or by position from 0.",
        ),
        click.option("--header", "file_header", type=click.IntRange(0), help="The CSV row with the names; 0 for none."),
        click.option(
            "--decimal", "file_decimal", metavar="MARK", help="A CSV file's decimal mark, if it is ambiguous."
        ),
        click.option("--encoding", "file_encoding", type=click.Choice(["utf-8", "utf-16", "latin-1"])),
        click.option("--array", "file_array", metavar="NAME", help="Which array of an .npz file."),
        click.option("--verbose", "-v", is_flag=True, help="Log each phase."),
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
            # As one call, so that a fit is not repeated when the scoring after it was stopped.
            return resumable(command)(reading={"missing_chunks": missing_chunks}, **arguments)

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
        file_options,
    )


def output_options(command: Command) -> Command:
    """Gives the command `out` and `overwrite`."""

    @functools.wraps(command)
    def wrapper(out: str | None, overwrite: bool, **arguments: Any) -> Any:
        given = click.get_current_context().params
        check_output(out, overwrite, [value for name, value in given.items() if name != "out"])
        return command(out=out, overwrite=overwrite, **arguments)

    return with_options(
        wrapper,
        click.option("--out", "-o", metavar="PATH", help="A .zarr, .csv, .parquet or .npy. By default it is printed."),
        click.option("--overwrite", is_flag=True, help="Replace an existing result."),
    )


seed_option = click.option("--seed", "random_state", type=click.IntRange(0), default=0, show_default=True)
