"""Which files a path, pattern or list means, and in what order."""

import glob
import os
import re
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec

from distkern.data.remote import is_url, redacted, retrying
from distkern.data.stores import locate

_FORMATS = {
    **dict.fromkeys(("csv", "tsv", "tab", "txt", "dat"), "text"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("xlsx", "xls", "ods"), "workbook"),
    "npy": "npy",
    "npz": "npz",
}


def format_of(place: object) -> str | None:
    """The format that a name's ending stands for."""
    name = re.sub(r"\.(gz|zst)$", "", redacted(place).lower().rstrip("/"))
    return _FORMATS.get(name.rpartition(".")[2]) if "." in name else None


def is_table_file(place: object) -> bool:
    """Whether this names a file of rows, such as a CSV or Parquet file, and not a Zarr store."""
    return isinstance(place, str | os.PathLike) and format_of(place) is not None


def names_files(place: object) -> bool:
    """Whether points given like this are to be read as files."""
    if isinstance(place, list | tuple):
        return bool(place) and isinstance(place[0], str | os.PathLike) and all(map(is_table_file, place))
    if not isinstance(place, str | os.PathLike):
        return False
    if is_url(place) or is_table_file(place):
        return is_table_file(place) or "*" in redacted(place)
    path = locate(place)
    return os.path.isfile(path) if os.path.exists(path) else glob.has_magic(str(place))


@dataclass(frozen=True)
class File:
    name: str  # without credentials
    files: Any = field(repr=False)  # an fsspec file system
    path: str = field(repr=False)

    def open(self) -> IO[bytes]:
        file: IO[bytes] = retrying(self.name, lambda: self.files.open(self.path, "rb"))
        return file


def _natural(path: str) -> list[Any]:
    """Sorts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def _expand(files: Any, path: str) -> list[str]:
    files.invalidate_cache()
    if files.isfile(path):
        return [path]
    if not files.isdir(path):
        return [name for name in files.glob(path) if files.isfile(name) and not name.rpartition("/")[2].startswith(".")]
    return [name for name in files.find(path) if format_of(name) and name.rpartition("/")[2][0] not in "._"]


def find_files(given: Any, storage_options: dict[str, Any] | None = None) -> list[File]:
    """A list keeps its order. The files of a pattern or folder are sorted by name, with numbers by value."""
    found = []
    for place in given if isinstance(given, list | tuple) else [given]:
        remote = is_url(place)
        if remote:
            files, path = retrying(place, lambda url=place: fsspec.url_to_fs(url, **(storage_options or {})))  # type: ignore[misc]
        else:
            files, path = fsspec.filesystem("file"), os.path.expanduser(place)
            # Only the caller's part is a pattern, and not the brackets in the name of the current folder.
            path = os.path.join(os.getcwd() if os.path.exists(path) else glob.escape(os.getcwd()), path)
        paths = sorted(retrying(str(place), lambda: _expand(files, path)), key=_natural)  # noqa: B023
        if not paths:
            raise FileNotFoundError(f"There is no file at {redacted(place)}. Check the path.")
        found += [File(redacted(files.unstrip_protocol(p)) if remote else locate(p), files, p) for p in paths]
    if not found:
        raise ValueError("The list of files is empty.")
    return found
