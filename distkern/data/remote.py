"""What object stores need: retries for passing errors, and messages without credentials."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from distkern.config import setting

T = TypeVar("T")
logger = logging.getLogger("distkern")

_FIRST_PAUSE_SECONDS = 0.25
# The store's own client has retried too, so an operation that has failed for this long is given up.
_PATIENCE_SECONDS = 120
_USER, _QUERY = re.compile(r"(?<=://)[^/\s]*@"), re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")


class StoreError(OSError):
    """A store cannot be reached or written, or a chunk of it is missing or damaged."""


class _Hidden(dict[str, Any]):
    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name!r}: ..." for name in self) + "}"


class HidesCredentials:
    """A base for estimators, which print their parameters: the values of `storage_options` are left out."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _Hidden(value) if name == "storage_options" and type(value) is dict else value)


def is_url(place: object) -> bool:
    return isinstance(place, str) and "://" in place


def options_for(place: object, storage_options: dict[str, Any] | None) -> dict[str, Any] | None:
    """One call's options serve all its URLs. Zarr refuses them for a path or an open store."""
    return storage_options or None if is_url(place) else None


def redacted(text: object) -> str:
    """The text without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", str(text)))


def retrying(where: str, operation: Callable[[], T]) -> T:
    """Runs an operation that is safe to repeat. If `where` is a URL, passing errors are retried, and others named."""
    if not is_url(where):
        return operation()
    deadline, attempt = time.monotonic() + _PATIENCE_SECONDS, 0
    while True:
        try:
            return operation()
        except (FileNotFoundError, FileExistsError, StoreError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {redacted(error)}"
            lasting = isinstance(error, PermissionError | ImportError | TypeError) or "Credentials" in cause
            if lasting or attempt >= setting("retries") or time.monotonic() > deadline:
                raise StoreError(f"Cannot use {redacted(where)}: {cause}") from None
            logger.warning("Trying %s again after %s", redacted(where), cause)
        time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
        attempt += 1


def writing(where: str, operation: Callable[[], T]) -> T:
    """As `retrying`, and a fault such as a full disk is named with its place."""
    try:
        return retrying(where, operation)
    except OSError as error:
        raise StoreError(
            f"Cannot write to {where}: {error.strerror or redacted(error)}. Put that right, then repeat the call."
        ) from None
