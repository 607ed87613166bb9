"""Numba's decorators, with a disk cache that survives upgrades and power losses."""

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


@functools.cache
def _hash_sources(directory: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()


class _KernelCache(FunctionCache):
    """Numba watches only a kernel's own file, but kernels inline helpers from their directory."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _hash_sources(Path(function.__code__.co_filename).parent)

    @contextlib.contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """An entry is two files, and nodes that start together share them."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                stack.callback(os.close, directory := os.open(self.cache_path, os.O_RDONLY))
                fcntl.flock(directory, fcntl.LOCK_EX)
            yield

    def save_overload(self, sig: Any, data: Any) -> None:
        with self._lock_directory(), contextlib.suppress(OSError):  # a full disk costs only the next start's time
            super().save_overload(sig, data)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._lock_directory():
            try:
                return super().load_overload(sig, target_context)
            except (EOFError, pickle.UnpicklingError):  # truncated: compile again
                self.flush()
                return None


def _compile_with_cache(function: Callable[..., Any], **options: bool) -> Any:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with contextlib.suppress(RuntimeError):  # neither the package nor the home directory is writable
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, cache on disk, and release the GIL."""
    return _compile_with_cache(function)


def raw_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that neither allocates nor returns arrays. Without reference counting it compiles and runs faster."""
    return _compile_with_cache(function, _nrt=False)


def kernel_helper(function: Callable[..., Any]) -> Any:
    """A function that does not allocate, is inlined into kernels, and cannot be called from Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)  # type: ignore[call-overload]
