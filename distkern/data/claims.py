"""Decides whether a call may write to a place: nobody else is writing there, and nothing is lost unasked."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fsspec
import zarr
from zarr.storage import FsspecStore, LocalStore

from distkern.data.calls import current_call
from distkern.data.files.finding import is_table_file
from distkern.data.leases import Lease, LeaseHeld, holder
from distkern.data.remote import is_url, retrying
from distkern.data.stores import check_writable, locate, location_of, open_node, recorded

# Endings that promise another format than Zarr, besides those of the tables that are read.
_OTHER_FILES = (".json", ".jsonl", ".h5", ".hdf5", ".nc", ".mat", ".pkl", ".pickle", ".feather", ".arrow", ".zip")


def _lease_file(place: Any, storage_options: dict[str, Any] | None) -> tuple[Any, str] | None:
    """It lies beside the place, which may be replaced as a whole. A store in memory has no other writers."""
    store = place.store if isinstance(place, zarr.Array | zarr.Group) else place
    where = locate(place) if is_url(place) else location_of(place)
    if isinstance(store, FsspecStore):
        storage_options = {key: value for key, value in store.fs.storage_options.items() if key != "asynchronous"}
    elif not isinstance(store, str | Path | LocalStore):
        return None
    if is_url(where):
        files, path = fsspec.url_to_fs(where, **(storage_options or {}))
    else:
        files, path = fsspec.filesystem("file", auto_mkdir=True), Path(where).as_posix()
    parent, slash, name = path.rstrip("/").rpartition("/")
    return (files, f"{parent}/.{name}.lease") if slash else None


def writer_of(place: Any, storage_options: dict[str, Any] | None = None) -> str | None:
    """Who is writing there now, in words."""
    lease = _lease_file(place, storage_options)
    return lease and retrying(location_of(place), lambda: holder(*lease))


def lease_for(place: Any, storage_options: dict[str, Any] | None = None) -> Lease | None:
    """Makes this process the only writer, until it releases the lease or ends."""

    def take() -> Lease | None:
        file = _lease_file(place, storage_options)
        try:
            return file and Lease(*file)
        except PermissionError:  # The place itself may be writable. Its writes still check whose it is.
            return None
        except LeaseHeld as other:
            raise FileExistsError(
                f"{location_of(place)} is being written by {other}. Wait for that job, or choose another path."
            ) from None

    return retrying(location_of(place), take)


def in_scratch(place: Any) -> bool:
    call = current_call()
    return call is not None and any(Path(location_of(place)).is_relative_to(folder) for folder in call.scratch)


def check_store_name(place: Any) -> None:
    where = location_of(place)
    if is_table_file(place) or where.lower().endswith(_OTHER_FILES):
        raise ValueError(
            f"{where} is named like a file, but this writes a Zarr store. End the name in .zarr. Tables are written "
            "as .csv, .tsv, .parquet or .npy, by a command's --out or by distkern.data.write_table."
        )


def claim(
    place: Any, overwrite: bool, inputs: Iterable[str | None], storage_options: dict[str, Any] | None = None
) -> None:
    """As `check_writable`, but a resumable call takes over its own unfinished output, and holds it until it ends."""
    call, where = current_call(), location_of(place)
    check_store_name(place)
    check_writable(place, True, inputs, storage_options)
    if call is not None:
        if in_scratch(place):
            return
        if where not in call.claimed and (lease := lease_for(place, storage_options)):
            call.claimed.add(where)
            call.at_end.callback(lease.release)
        found = {} if overwrite else recorded(open_node(place, storage_options))
        if found and not found["complete"]:
            # An ingest starts over anyway, and is often repeated with another option.
            if found.get("call") == call.key or found["kind"] == "points":
                return
            raise FileExistsError(
                f"{where} already exists, as the unfinished output of another call. Repeat that call to finish it, "
                "choose another path, or pass overwrite=True (--overwrite)."
            )
    if not overwrite:
        check_writable(place, False, (), storage_options)
