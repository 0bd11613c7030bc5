"""Hot loops that run as plain Python on small input, and through numba on large input.

Importing numba takes longer than assessing a small file, and compiling one kernel takes up to seconds. So a
process interprets every kernel until one of them has received enough rows, and then loads numba. How many
rows that is depends on the decorator:

- `@kernel`: any loop that numba can compile.
- `@buffer_kernel`: a loop that only indexes its arguments, and is interpreted faster on memoryviews.
- `@vectorized_kernel`: a loop that has an equivalent in array operations (see `vectorized.py`). It is fast
  enough without numba that only a large input justifies compiling it.
- `@optional_kernel`: the same, for a loop whose caller has a simpler algorithm in array operations.

Decorate each function that a kernel calls with `@jitable` or `@jitable_inline`. A kernel must refer to those
functions and to constants by global names that are imported eagerly.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
lazy import numba
lazy from numba.extending import overload

from trackassess.core.progress import report_progress

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# At a few microseconds a row, the kernels of a job of this size take about as long as importing numba.
MAX_INTERPRETED_ROWS = 30_000
# Rows per second without numba, relative to a plain kernel.
BUFFER_SPEEDUP, VECTORIZED_SPEEDUP, LIBRARY_SPEEDUP = 6, 60, 200
# One call of this many times `MAX_INTERPRETED_ROWS` predicts a job that is worth loading numba, and compiling, for.
LOAD_CALL_FACTOR, COMPILE_CALL_FACTOR = 5, 30

_INLINE_OPTIONS = {"_nrt": False, "forceinline": True}
_jitables: dict[object, tuple[FunctionType, Any]] = {}  # by callee: what numba compiles, and its options
_registered_callees: set[FunctionType] = set()
_compile_lock = threading.Lock()


def jitable[F: Callable[..., object]](function: F) -> F:
    """Allow kernels to call `function`. For Python callers it is unchanged."""
    _jitables[function] = cast("FunctionType", function), {}
    return function


def jitable_inline[F: Callable[..., object]](function: F) -> F:
    """Like `jitable`, but inlined and without reference counting, so `function` may not allocate or return arrays."""
    return compiled_as(function)(function)


def compiled_as[F: Callable[..., object]](scalar_function: Callable[..., object]) -> Callable[[F], F]:
    """Like `jitable_inline`, but compiled kernels call `scalar_function` in place of the decorated function."""

    def register_function(function: F) -> F:
        _jitables[function] = cast("FunctionType", scalar_function), _INLINE_OPTIONS
        return function

    return register_function


@jitable_inline
def square_scalar[T: (float, Floats)](value: T) -> T:
    """Return `value` squared. Kernels must not use `**`, whose last bit differs between Python and numba."""
    return value * value


class Kernel[**P, R]:
    """A function that is interpreted or compiled, as the work that this process has seen decides.

    Args:
        function: What numba compiles.
        interpreted: What runs without numba. It gives the same bits as `function`.
        speedup: How many rows `interpreted` processes in the time of one row of a plain kernel.
    """

    _max_row_count: ClassVar[float] = 0  # the most work of any kernel, in rows of a plain kernel
    _expected_row_count: ClassVar[float] = 0  # the largest argument of `expect_rows`

    def __init__(self, function: Callable[P, R], interpreted: Callable[P, R], speedup: int = 1) -> None:
        self._function, self._interpreted, self._speedup = cast("FunctionType", function), interpreted, speedup
        self._compiled: Callable[P, R] | None = None
        self._uses_compiled = False  # true once the compiled code is cached or needed
        self._row_count = 0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.select_implementation(_find_max_length(args))(*args, **kwargs)

    def select_implementation(self, row_count: int) -> Callable[P, R]:
        """Return the function to call for `row_count` rows of work. Use it if no argument has that length."""
        return self.select_compiled(row_count) or self._interpreted

    def select_compiled(self, row_count: int) -> Callable[P, R] | None:
        """Return the compiled function, or None if `row_count` more rows of work do not justify it."""
        self._row_count += row_count
        work = self._row_count / self._speedup
        Kernel._max_row_count = max(Kernel._max_row_count, work, row_count / LOAD_CALL_FACTOR)
        if Kernel._max_row_count < MAX_INTERPRETED_ROWS:
            return None
        large_work = min(2 * row_count, self._row_count) / COMPILE_CALL_FACTOR  # one call, or two of half its size
        work = max(work, large_work, Kernel._expected_row_count / VECTORIZED_SPEEDUP)
        is_needed = self._speedup < VECTORIZED_SPEEDUP or work >= MAX_INTERPRETED_ROWS
        with _compile_lock:
            if self._compiled is None:
                self._compiled, self._uses_compiled = _create_dispatcher(self._function)
            self._uses_compiled |= is_needed
        return self._compiled if self._uses_compiled else None

    @classmethod
    def expect_rows(cls, row_count: float) -> None:
        """Declare that jobs of `row_count` input rows in all will follow, so that their start is not interpreted."""
        cls._max_row_count = max(cls._max_row_count, row_count / BUFFER_SPEEDUP)
        cls._expected_row_count = max(cls._expected_row_count, row_count)


def kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """Make `function`, which numba must be able to compile, a `Kernel`."""
    return Kernel(function, function)


def buffer_kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """Make `function` a `Kernel` that receives a memoryview in place of each array when it is interpreted.

    Elements are then Python numbers, so `function` must not divide by zero or rely on integer overflow.
    """

    def call_with_buffers(*args: P.args, **kwargs: P.kwargs) -> R:
        return function(*_convert_to_buffers(args), **kwargs)

    return Kernel(function, call_with_buffers, BUFFER_SPEEDUP)


def vectorized_kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """Make `function` a `Kernel`. It is written with the operations in `vectorized.py`."""
    return Kernel(function, np.errstate(all="ignore")(function), VECTORIZED_SPEEDUP)  # masked values may be invalid


def optional_kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """Make `function` a `Kernel` whose caller uses array operations where `select_compiled` returns None."""
    return Kernel(function, function, VECTORIZED_SPEEDUP)


def kernel_replacing[**P, R](library_call: Callable[P, R]) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Like `vectorized_kernel`, for a loop that is a faster equivalent of `library_call`, which runs without numba."""
    return lambda function: Kernel(function, library_call, LIBRARY_SPEEDUP)


def _convert_to_buffers(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_convert_to_buffers, value))
    return value.data if isinstance(value, np.ndarray) else value


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` contiguous and read-only, since numba compiles again for each mix of array flags."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _find_max_length(values: tuple[object, ...]) -> int:
    max_length = 0
    for value in values:
        if isinstance(value, np.ndarray):
            max_length = max(max_length, *value.shape)
        elif isinstance(value, tuple):
            max_length = max(max_length, _find_max_length(value))
    return max_length


def _iter_global_names(code: CodeType) -> Iterator[str]:
    """Yield the names that `code` loads, including those in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)


def compute_cache_key(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """Return a digest of the constants and the callees' source files that `function` depends on, and the callees.

    numba's cache checks only the kernel's own file, and would return stale code after a change in another.
    """
    digest, functions = hashlib.sha256(), [function]
    for caller in functions:  # grows as callees are found
        for name in _iter_global_names(caller.__code__):
            value = caller.__globals__.get(name)
            if isinstance(value, int | float | tuple):
                digest.update(repr((name, value)).encode())
            elif isinstance(value, FunctionType) and value in _jitables and value not in functions:
                functions.append(value)
                digest.update(Path(value.__code__.co_filename).read_bytes())
            elif isinstance(value, type) and hasattr(value, "_fields"):  # a named tuple that the kernel builds
                digest.update(repr(value._fields).encode())
    return digest.hexdigest()[:12], functions[1:]


@cache
def _report_compilation() -> None:
    """Report progress whenever numba compiles a kernel, which it does not when it loads one from its cache."""

    class CompilationListener(numba.core.event.Listener):
        def on_start(self, event: numba.core.event.Event) -> None:
            if event.data["dispatcher"].py_func.__module__.startswith("trackassess."):
                report_progress("Compiling code for large input, which later runs reuse")

        def on_end(self, event: numba.core.event.Event) -> None:
            pass

    numba.core.event.register("numba:compile", CompilationListener())


def _register_callee(callee: FunctionType) -> None:
    implementation, options = _jitables[callee]
    overload(callee, jit_options=options | {"error_model": "numpy"}, strict=False)(lambda *_: implementation)


def _create_dispatcher(function: FunctionType) -> tuple[Callable[..., Any], bool]:
    """Return `function` as numba compiles it on its first call, and whether an earlier process has cached it."""
    _report_compilation()
    cache_key, callees = compute_cache_key(function)
    for callee in set(callees) - _registered_callees:
        _register_callee(callee)
        _registered_callees.add(callee)
    function.__qualname__ = f"{function.__name__}_{cache_key}"  # numba names its cache files after this
    try:
        dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # no cache directory is writable, so each process compiles
        return numba.njit(nogil=True, error_model="numpy")(function), False
    return dispatcher, any(Path(str(dispatcher.stats.cache_path)).glob(f"*.{function.__qualname__}-*"))
