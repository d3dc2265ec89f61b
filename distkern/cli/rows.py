"""Where a command's rows go: to the screen, a Zarr array, or a CSV, Parquet or .npy file."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import fsspec
import numpy as np

from distkern.arrays import to_host
from distkern.data import Destination, is_table_file, write_table
from distkern.data.claims import check_store_name, lease_for
from distkern.data.files.finding import find_files, names_files
from distkern.data.files.writing import Named, check_file_writable, write_csv
from distkern.data.stores import check_apart, check_writable, is_zarr_folder, locate, location_of, open_node, recorded


def check_output(out: str | None, overwrite: bool, arguments: Iterable[Any]) -> None:
    """Refuses, before any work, an output that the other arguments name, or a file that exists."""
    if not out:
        return
    if not is_table_file(out):
        check_store_name(out)
        places = [text for text in arguments if isinstance(text, str) and not names_files(text)]
        check_apart(out, [location_of(place) for place in places if "://" in place or is_zarr_folder(place)])
        return
    for argument in filter(names_files, arguments):
        with suppress(FileNotFoundError):
            if any(file.name == location_of(out) for file in find_files(argument)):
                raise ValueError(f"The output {location_of(out)} is also an input. Choose another place for it.")
    check_file_writable(out, overwrite)


def check_saved(out: str | None, overwrite: bool) -> None:
    """Refuses, before any work, a place where a whole result could not be saved afterwards."""
    if out is not None and not is_table_file(out):
        check_writable(out, overwrite)


def write_rows(out: str | None, columns: Named, overwrite: bool = False) -> None:
    """Writes named columns of numbers or text to a file, or prints them as CSV with a header."""
    if out is not None:
        write_table(out, columns, overwrite=overwrite)
        return
    sys.stdout.flush()
    write_csv(sys.stdout.buffer, columns)
    sys.stdout.buffer.flush()


class RowOutput:
    """Pass `destination` to the library as `out=`, then hand its values to `deliver`."""

    def __init__(self, out: str | None, overwrite: bool, destination: Destination | None) -> None:
        self._out, self._overwrite, self.destination = out, overwrite, destination

    def deliver(self, values: Any, name: str | Sequence[str]) -> None:
        """Prints or converts the values, unless they are in their store. Give one name, or one for each column."""
        if self._out is None:
            np.savetxt(sys.stdout, to_host(values), fmt="%.17g", delimiter=",")
        elif is_table_file(self._out):
            write_rows(self._out, {name if isinstance(name, str) else tuple(name): values}, self._overwrite)


@contextmanager
def row_output(out: str | None, overwrite: bool) -> Iterator[RowOutput]:
    """For a command that gives one row of results for each row of input.

    Rows that are bound for a file go to a hidden store beside it first, which workers can write and a repeated command
    can resume.
    """
    if out is None or not is_table_file(out):
        yield RowOutput(out, overwrite, out)
        return
    folder, name = os.path.split(locate(out))
    partial = f"{folder}/.{name}.partial.zarr"
    files, path = fsspec.url_to_fs(partial)

    def remove() -> None:
        with suppress(FileNotFoundError):
            files.rm(path, recursive=True)

    with ExitStack() as stack:
        if lease := lease_for(out):
            stack.callback(lease.release)
        check_file_writable(out, overwrite)
        if recorded(open_node(partial)).get("complete"):
            remove()
        try:
            yield RowOutput(out, overwrite, partial)
        except (ValueError, TypeError):  # Repeating the command would not help.
            remove()
            raise
        remove()
