"""JIT compilation decorators."""

from collections.abc import Callable
from typing import Any, cast

import numba

from skedast.numerics.cache import KernelCache
from skedast.numerics.compiler import InternalFunctionCompiler, KernelCompiler

# Full fastmath would make isnan return False for NaN, which marks a missing value.
JIT_OPTIONS = {"fastmath": {"contract", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}
INTERNAL_JIT_OPTIONS = {"pipeline_class": InternalFunctionCompiler, "no_cpython_wrapper": True, **JIT_OPTIONS}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    compiled = numba.njit(nogil=True, pipeline_class=KernelCompiler, **JIT_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls. It must not allocate.

    Omitting reference counting and the Python wrapper reduces both call overhead and compilation time.
    """
    return cast(Function, numba.njit(_nrt=False, **INTERNAL_JIT_OPTIONS)(function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a short function for inlining, such as a recursion step whose state should stay in registers."""
    return cast(Function, numba.njit(forceinline=True, **INTERNAL_JIT_OPTIONS)(function))
