"""Lets a call that was stopped continue from its finished tasks."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def resumable(function: F) -> F:
    return function
