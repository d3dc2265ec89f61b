"""Private folders that a repeated call finds again, and that go away when nobody has come back for them."""

import itertools
import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from distkern.data.leases import Lease, LeaseHeld, holder

_KEPT_SECONDS = 7 * 86400
_NAME = re.compile(r"distkern-[0-9a-f]{32}(-\d+)+")


def _private(path: Path) -> bool:
    """Whether only this user can have put anything there. The names are predictable, and the parent may be public."""
    status = path.lstat()
    mine = not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
    return mine and stat.S_ISDIR(status.st_mode)


def _remove_abandoned(parent: Path) -> None:
    for name in filter(_NAME.fullmatch, os.listdir(parent)):
        path = parent / name
        with suppress(OSError):
            old = time.time() - path.lstat().st_mtime > _KEPT_SECONDS
            if old and _private(path) and holder(LocalFileSystem(), str(path / "lease")) is None:
                shutil.rmtree(path)


class Folder:
    """Claims the first folder for this key that is not in use, with whatever a stopped call left in it."""

    def __init__(self, parent: Path, key: str) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            self.path = self.place(parent, key, number)
            with suppress(LeaseHeld, FileNotFoundError):
                try:
                    self.path.mkdir(0o700)
                except FileExistsError:
                    if not _private(self.path):
                        continue
                self._lease = Lease(LocalFileSystem(), str(self.path / "lease"))
                break
        self._process = os.getpid()
        _remove_abandoned(parent)

    @staticmethod
    def place(parent: Path, key: str, number: int = 0) -> Path:
        return parent / f"distkern-{key}-{number}"

    def close(self, keep: bool = False) -> None:
        if self._process == os.getpid():  # A forked child inherits this object, but not the claim.
            if not keep:
                shutil.rmtree(self.path, ignore_errors=True)
            self._lease.release()
