"""One writer at a time, on any file system or object store, with no lock left to break after a crash.

A lease is a small file that names its holder. It lapses at once if that process has ended on this host, and otherwise
when it has not been renewed for a while.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

LAPSE_SECONDS = 60
_RENEW_SECONDS = 10


def _born(pid: int) -> int | None:
    """When a live process started, in seconds after boot. A process id alone may have been given out again."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else round(process.create_time() - psutil.boot_time())
    except psutil.NoSuchProcess:
        return None


class LeaseHeld(OSError):
    """Its message names the holder."""


def holder(files: Any, path: str) -> str | None:
    """Who holds the lease at this path of an fsspec file system, in words, or None."""
    files.invalidate_cache()
    try:
        content, age = files.cat_file(path), time.time() - files.modified(path).timestamp()
    except FileNotFoundError:
        return None
    try:
        found = json.loads(content)
        host, pid, born = found["host"], found["pid"], found["born"]
    except (ValueError, KeyError, TypeError):
        # Empty while it is being written. Any other content is not ours to remove.
        return f"whatever made {path}" if content or age < LAPSE_SECONDS else None
    if host == socket.gethostname():
        now = _born(pid)
        return f"process {pid} on this host" if now is not None and abs(now - born) <= 1 else None
    lapse = f"process {pid} on {host}; if that has ended, its claim lapses in {LAPSE_SECONDS - age:.0f} s"
    return lapse if age < LAPSE_SECONDS else None


class Lease:
    def __init__(self, files: Any, path: str) -> None:
        self._files, self._path = files, path
        self._content = json.dumps({"host": socket.gethostname(), "pid": os.getpid(), "born": _born(os.getpid())})
        self._released, self._writing = threading.Event(), threading.RLock()
        if not self._create():
            if (other := holder(files, path)) is not None:
                raise LeaseHeld(other)
            with suppress(FileNotFoundError):
                files.rm_file(path)
            if not self._create():
                raise LeaseHeld("a job that has just started")
        threading.Thread(target=self._renew, name="distkern lease", daemon=True).start()

    def _create(self) -> bool:
        try:
            with self._files.open(self._path, "xb") as file:
                file.write(self._content.encode())
        except FileExistsError:
            return False
        except OSError:
            with suppress(OSError):  # A full disk leaves an empty file, which would block the next attempt.
                if not self._files.size(self._path):
                    self._files.rm_file(self._path)
            raise
        return True

    def _mine(self) -> bool:
        return self._files.cat_file(self._path) in (self._content.encode(), b"")

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            # A failed renewal is tried again, and the job's own writes report a lasting fault.
            with self._writing, suppress(Exception):
                if not self._released.is_set() and self._mine():
                    self._files.pipe_file(self._path, self._content.encode())

    def release(self) -> None:
        with self._writing, suppress(Exception):  # What cannot be removed lapses.
            if not self._released.is_set():
                self._released.set()
                if self._mine():
                    self._files.rm_file(self._path)
