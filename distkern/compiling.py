"""How distkern calls Numba: serial loops that release the GIL, cached on disk where that is possible.

Dask supplies the parallelism, since `parallel=True` aborts when called from several threads. Numba notices edits to
a function's own file only: after editing a callee in another file, delete the `__pycache__` folders.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def cached(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    try:
        return compiler(cache=True, **options)(function)
    except RuntimeError:  # A read-only installation with no writable cache folder.
        return compiler(**options)(function)


def jit(function: F) -> F:
    """Compiles a loop with IEEE arithmetic in the order written."""
    return cast(F, cached(numba.njit, function, nogil=True, error_model="numpy"))


def jit_reordered(function: F) -> F:
    """Compiles a loop whose sums may be reordered, so that it vectorises. NaN and infinity keep their meaning."""
    return cast(
        F, cached(numba.njit, function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    )
