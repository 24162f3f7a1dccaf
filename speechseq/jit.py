"""Compile numba kernels with a disk cache whose failures are not fatal."""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache

# The last two: the cache's index pickles argument types, which an upgrade may have renamed.
CACHE_ERRORS = (OSError, EOFError, UnpicklingError, AttributeError, ImportError)


class OptionalCache(FunctionCache):
    """A cache that is unreadable, read-only, full, truncated or stale only costs a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except CACHE_ERRORS:
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(*CACHE_ERRORS):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def compile_kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator like `numba.njit(cache=True, nogil=True, **options)`.

    `cache=True` itself raises at import if numba finds no writable directory.
    """

    def compile_function(function: F) -> F:
        dispatcher: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):
            dispatcher._cache = OptionalCache(function)  # type: ignore[no-untyped-call]
        return cast(F, dispatcher)

    return compile_function
