"""Writes rows as CSV, Parquet or .npy. The file appears whole or not at all, and users' text stays text."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

import fsspec
import numpy as np

from distkern.arrays import on_gpu, to_host
from distkern.data.files.finding import format_of
from distkern.data.files.table import BATCH_CELLS
from distkern.data.remote import is_url, redacted, retrying, writing
from distkern.data.stores import locate

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
_FORMULA, _NUMBER = "[=+@\t\r-]", r"^[+-]?[0-9]+(\.[0-9]+)?$"
UNGUARD = f"^'({_FORMULA})"

# Arrays of one length, of numbers or text, in memory or in Zarr. One of shape (n, k) has a tuple of k names, or one
# name that is numbered from name_0.
Named = Mapping[Any, Any]


def _guarded(cells: Any) -> Any:
    import pyarrow.compute as pc

    return pc.if_else(
        pc.match_substring_regex(cells, _NUMBER), cells, pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1")
    )


def _batches(columns: Named, for_spreadsheets: bool) -> Iterator[Any]:
    import pyarrow as pa

    arrays = {
        name: values if hasattr(values, "chunks") or on_gpu(values) else np.asarray(values)
        for name, values in columns.items()
    }
    (rows,) = {values.shape[0] for values in arrays.values()}
    step = max(1, BATCH_CELLS // sum(int(np.prod(values.shape[1:])) for values in arrays.values()))
    for start in range(0, max(rows, 1), step):
        names: list[str] = []
        cells: list[Any] = []
        for name, values in arrays.items():
            part = to_host(values[start : start + step])
            if isinstance(name, tuple):
                names += name
            else:
                names += [name] if part.ndim == 1 else [f"{name}_{i}" for i in range(part.shape[1])]
            cells += map(pa.array, [part] if part.ndim == 1 else part.T)
        if for_spreadsheets:
            names = _guarded(pa.array(names)).to_pylist()
            cells = [_guarded(column) if pa.types.is_string(column.type) else column for column in cells]
            # The shortest digits of a float32 would read back as another float64.
            cells = [column.cast(pa.float64()) if pa.types.is_floating(column.type) else column for column in cells]
        yield pa.record_batch(cells, names)


def write_csv(stream: IO[bytes], columns: Named, delimiter: str = ",", header: bool = True) -> None:
    from pyarrow import csv

    for number, batch in enumerate(_batches(columns, for_spreadsheets=True)):
        csv.write_csv(batch, stream, csv.WriteOptions(include_header=header and not number, delimiter=delimiter))


def _write_parquet(stream: IO[bytes], columns: Named) -> None:
    from pyarrow import parquet

    batches = _batches(columns, for_spreadsheets=False)
    first = next(batches)
    with parquet.ParquetWriter(stream, first.schema, write_page_checksum=True) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def _write_npy(stream: IO[bytes], columns: Named) -> None:
    first = next(iter(columns.values()))
    for number, batch in enumerate(_batches(columns, for_spreadsheets=False)):
        values = np.column_stack([cells.to_numpy(zero_copy_only=False) for cells in batch.columns])
        if values.dtype.hasobject:
            raise ValueError("An .npy file holds numbers only, and this result has text. Write CSV or Parquet.")
        if not number:
            shape = np.shape(first) if len(columns) == 1 else (np.shape(first)[0], values.shape[1])
            np.lib.format.write_array_header_1_0(
                stream, {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
            )
        stream.write(values.tobytes())


def _file(out: Any, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    found: tuple[Any, str] = fsspec.url_to_fs(
        locate(out), **(storage_options or {} if is_url(out) else {"auto_mkdir": True})
    )
    return found


def check_file_writable(out: Any, overwrite: bool, storage_options: dict[str, Any] | None = None) -> None:
    if format_of(out) not in ("text", "parquet", "npy") or (
        format_of(out) != "text" and fsspec.utils.infer_compression(str(out))
    ):
        raise ValueError(f"Cannot write {redacted(out)}: choose .csv, .tsv, .parquet, .npy or .zarr.")
    files, path = _file(out, storage_options)
    files.invalidate_cache()
    if retrying(str(out), lambda: files.exists(path)):
        if not files.isfile(path):
            raise FileExistsError(
                f"{redacted(out)} exists and is not a file, so it is never replaced. Choose another path."
            )
        if not overwrite:
            raise FileExistsError(
                f"{redacted(out)} already exists. Choose another path, or pass overwrite=True (--overwrite)."
            )


def write_table(
    out: str | os.PathLike[str],
    columns: Named,
    *,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Writes named columns to a .csv, .tsv, .parquet or .npy file."""
    check_file_writable(out, overwrite, storage_options)
    files, path = _file(out, storage_options)
    folder, _, name = path.rpartition("/")
    partial = f"{folder}/.{name}.{uuid.uuid4().hex[:8]}.partial"

    def write() -> None:
        with files.open(partial, "wb", compression=fsspec.utils.infer_compression(name)) as stream:
            if format_of(out) == "text":
                write_csv(stream, columns, "\t" if {"tsv", "tab"} & set(name.lower().split(".")[1:]) else ",")
            else:
                (_write_parquet if format_of(out) == "parquet" else _write_npy)(stream, columns)
        files.mv(partial, path) if is_url(out) else os.replace(partial, path)

    try:
        writing(redacted(out), write)
    finally:
        with suppress(OSError):
            files.rm_file(partial)
