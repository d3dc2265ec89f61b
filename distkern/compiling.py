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


def _loop(function: F, **options: Any) -> F:
    return cast(F, cached(numba.njit, function, nogil=True, error_model="numpy", **options))


def jit(function: F, counted: bool = True) -> F:
    """Compiles a loop with IEEE arithmetic in the order written.

    A loop that allocates nothing need not be `counted`. Numba cannot always prune the counting of references to arrays,
    which then takes most of the time.
    """
    return _loop(function, _nrt=counted)


def jit_reordered(function: F, counted: bool = True) -> F:
    """As `jit`, but sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return _loop(function, _nrt=counted, fastmath={"reassoc", "contract", "nsz"})
