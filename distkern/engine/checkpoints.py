"""Keeps the results of finished tasks on the client's disk, until the call that they belong to has succeeded.

Each is filed under a hash of its job's code, options and data. A repeated call runs its algorithm from the top, and
finds the answers to the jobs that it had already asked for, so that no application needs to save a state of its own.
"""

import dataclasses
import io
import logging
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from distkern.config import seconds, setting
from distkern.data.calls import Call, current_call
from distkern.data.folders import Folder
from distkern.data.stores import locate

logger = logging.getLogger("distkern")

# Checkpoints take at most this many seconds and this share of a call's time, and this share of the free disk space.
_TIME_SECONDS, _TIME_SHARE, _DISK_SHARE = 0.2, 0.05, 0.25
# A call of small jobs does not look for checkpoints until it has taken this long, which keeps quick calls quick.
_QUICK_SECONDS = 0.02
_CHECKSUM_BYTES = 16
_CONSTRUCTORS = {
    "builtins": {"complex", "slice", "range", "set", "frozenset", "bytearray"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _DataUnpickler(pickle.Unpickler):
    """Rebuilds arrays, plain values and distkern's own records. A checkpoint can name no other code."""

    def find_class(self, module: str, name: str) -> Any:
        if name in _CONSTRUCTORS.get(module, ()):
            return super().find_class(module, name)
        found = vars(sys.modules[module]).get(name) if module.startswith("distkern.") else None
        record = isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, tuple))
        if not record or not found.__module__.startswith("distkern."):
            raise pickle.UnpicklingError(f"{module}.{name} is not data")
        return found


class Journal:
    """The checkpoints of one call. Its folder is made only when there is something to keep."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._parent = Path(locate(setting("checkpoints") or platformdirs.user_cache_path("distkern") / "checkpoints"))
        self._folder: Folder | None = None
        self._sizes: dict[str, dict[int, int]] = {}  # of each file, by job and node
        self._spent, self._room, self._broken = 0.0, 0.0, False
        self.resuming = False
        self._attempt(self._look)

    def _look(self) -> None:
        # Most of the time there is nothing at all, and the call's key need not be computed.
        if self._parent.is_dir() and os.listdir(self._parent) and Folder.place(self._parent, self._call.key).exists():
            for entry in os.scandir(self._open()):
                key, _, node = entry.name.partition(".")
                if node.isdigit():
                    self._sizes.setdefault(key, {})[int(node)] = size = entry.stat().st_size
                    self._room -= size * (1 - _DISK_SHARE)
            self.resuming = bool(self._sizes)

    def _open(self) -> Path:
        if self._folder is None:
            self._folder = folder = Folder(self._parent, self._call.key)
            self._call.at_end.callback(lambda: folder.close(keep=self._call.failed and bool(self._sizes)))
            self._room = _DISK_SHARE * shutil.disk_usage(folder.path).free
        return self._folder.path

    def _attempt(self, operation: Callable[[], None]) -> None:
        """A job is worth more than its checkpoints, so it goes on without them."""
        try:
            operation()
        except OSError as error:
            logger.warning("Going on without checkpoints, as %s cannot be written: %s", self._parent, error)
            self._broken = True

    def saved(self, key: str) -> Iterable[int]:
        return self._sizes.get(key, {}).keys()

    def load(self, key: str, node: int) -> Any:
        """Raises KeyError if the file is damaged or holds anything but data."""
        try:
            content = memoryview((self._open() / f"{key}.{node}").read_bytes())
            if content[:_CHECKSUM_BYTES] == xxhash.xxh3_128_digest(content[_CHECKSUM_BYTES:]):
                return _DataUnpickler(io.BytesIO(content[_CHECKSUM_BYTES:])).load()
        except (OSError, pickle.UnpicklingError, TypeError) as error:
            logger.info("Ignoring a checkpoint: %s", error)
        self.discard(key, [node])
        raise KeyError(node)

    def save(self, key: Callable[[], str | None], node: int, state: Callable[[], Any], replaces: Iterable[int]) -> None:
        """Keeps a node's state in place of those that it was merged from, if time and space allow."""
        affordable = self._spent <= _TIME_SECONDS + _TIME_SHARE * self._call.elapsed or not seconds("checkpoint-after")
        if self._broken or not affordable or not (self.resuming or self._call.worth_resuming):
            return
        started = time.monotonic()
        if (job := key()) is not None:
            value = state()
            self._attempt(lambda: self._write(job, node, value, replaces))
        self._spent += time.monotonic() - started

    def _write(self, key: str, node: int, state: Any, replaces: Iterable[int]) -> None:
        try:
            content = pickle.dumps(state, protocol=5)
        except (pickle.PicklingError, TypeError, AttributeError):
            return
        path = self._open() / f"{key}.{node}"
        if len(content) <= self._room:
            with path.open("wb") as file:
                file.writelines([xxhash.xxh3_128_digest(content), content])
            self._room -= len(content)
            self.discard(key, replaces)
            self._sizes.setdefault(key, {})[node] = len(content)

    def discard(self, key: str, nodes: Iterable[int]) -> None:
        sizes = self._sizes.get(key, {})
        for node in [node for node in nodes if node in sizes]:
            (self._open() / f"{key}.{node}").unlink(missing_ok=True)
            self._room += sizes.pop(node)


def current_journal(small: bool = False) -> Journal | None:
    """The current call's. For a `small` job, only if it may have an answer or keep one."""
    call = current_call()
    if call is None or setting("checkpoints") is False:
        return None
    if small and not call.journal and call.elapsed < _QUICK_SECONDS and not call.worth_resuming:
        return None
    call.journal = call.journal or Journal(call)
    journal: Journal = call.journal
    return None if small and not (journal.resuming or call.worth_resuming) else journal
