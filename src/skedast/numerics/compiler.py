"""Compiler pipelines that reduce numba's compilation time.

By default, numba optimizes and emits machine code for every function together with its callees, so a function four
calls deep is compiled five times. Here an internal function is only simplified. The kernel that Python calls is
optimized and emitted once, with its callees linked in.
"""

from collections.abc import Callable
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from skedast.numerics.gc_threshold import increase_gc_threshold


class _KernelCodeLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Run only the -O1 function passes, since the full module optimization follows."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)


class _InternalCodeLibrary(_KernelCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class InternalFunctionCompiler(Compiler):  # type: ignore[misc]
    """The pipeline for a function that only compiled code calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library = _InternalCodeLibrary(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers look up a function by its entry point, which must be a built-in. An internal function has none, so
        # register a placeholder that accepts any arguments and raises KeyError with this text.
        entry_point = f"{{only compiled code can call {function.__name__}}}".format
        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class KernelCompiler(Compiler):  # type: ignore[misc]
    """The pipeline for a function that Python calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelCodeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with increase_gc_threshold():
            return super().compile_extra(function)
