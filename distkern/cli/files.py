"""distkern ingest | info"""

import json
from dataclasses import replace
from typing import Any

import click
import zarr

from distkern.cli.options import ATTENTION, file_options
from distkern.config import setting
from distkern.data import ingest
from distkern.data.inspecting import inspect
from distkern.data.remote import StoreError
from distkern.data.stored import open_stored
from distkern.data.stores import open_node
from distkern.engine import Work, fold

_LONGEST_LINE = 400


def _policy(text: str) -> Any:
    return text if text in ("keep", "raise", "mean") else float(text)


@click.command("ingest")
@click.argument("files", nargs=-1, required=True)
@click.argument("store")
@click.option("--standardize", is_flag=True, help="Give each column mean 0 and standard deviation 1.")
@click.option("--standardize-like", metavar="STORE", help="Apply the means and deviations of that store.")
@click.option(
    "--blanks", type=_policy, default="keep", metavar="POLICY", help="keep (as NaN), raise, mean or a number."
)
@click.option("--overwrite", is_flag=True, help="Replace an existing store.")
@file_options
def ingest_command(
    files: tuple[str, ...], store: str, standardize: bool, standardize_like: str | None, **options: Any
) -> None:
    """Copy FILES (CSV, Parquet, .npy, .npz, patterns, or a Zarr array to rechunk) into the Zarr array STORE."""
    given, columns = files if len(files) > 1 else files[0], setting("files").get("columns")
    array = ingest(given, store, columns, standardize=standardize_like or standardize, **options)
    click.echo(f"{array.shape[0]} rows of {array.size // array.shape[0]} columns, {array.dtype}", err=True)


def _read_everything(place: str) -> None:
    node = open_node(place)
    for array in [node] if isinstance(node, zarr.Array) else node.array_values():
        if array.size and array.ndim in (1, 2) and array.dtype.kind in "biuf":
            points = replace(open_stored(array, "the array", "fill", None, any_chunks=True), raw=True)
            fold(lambda block: None, [points], Work("verify"))
        else:
            array[...]


@click.command("info")
@click.argument("path")
@click.option("--verify", is_flag=True, help="Read every chunk too, which tests the checksums.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@file_options
def info_command(path: str, verify: bool, as_json: bool) -> None:
    """Describe a store, saved result or file. The exit status is 3 if it is incomplete or damaged."""
    found = inspect(path)
    if verify and found.get("complete", False) is not False:
        try:
            _read_everything(path)
        except (StoreError, ValueError) as error:
            found |= {"complete": False, "status": f"damaged: {error}"}
    if as_json:
        click.echo(json.dumps(found))
    else:
        for name, value in found.items():
            if value is not None and name != "complete":
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                click.echo(f"{name}: {text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + '...'}")
    if found.get("complete") is False:
        raise SystemExit(ATTENTION)
