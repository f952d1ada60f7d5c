"""Turns generated functions into machine code in this process."""

import ctypes
from collections.abc import Mapping
from typing import Any

from graphnet.codegen.llvm.code import Function
from graphnet.codegen.llvm.target import Target
from graphnet.errors import BackendError


def module_text(functions: Mapping[str, Function], target: Target) -> str:
    bits = target.vector_bytes * 8
    # Unless told, LLVM splits 512-bit vectors in two on some processors that have them.
    widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    parts = [
        f'target triple = "{target.triple}"',
        *(function.text(name) for name, function in functions.items()),
        *_declarations(functions).values(),
        f"attributes #0 = {{ noinline nounwind {widths} }}",
    ]
    return "\n\n".join(parts) + "\n"


def target_machine(target: Target) -> Any:
    """A new one each time, since an engine takes over the one that it is given."""
    import llvmlite.binding as llvm

    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)


class Module:
    """Machine code, which lasts as long as this object."""

    def __init__(self, functions: Mapping[str, Function], target: Target):
        import llvmlite.binding as llvm

        for name in _declarations(functions):
            if not name.startswith("llvm."):
                _link(name)
        # A context of its own, since the global one never frees what a module put in it.
        parsed = llvm.parse_assembly(module_text(functions, target), llvm.create_context())
        self._context = parsed._context
        parsed.verify()
        self._engine = llvm.create_mcjit_compiler(parsed, target_machine(target))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before the context that it points into


def _declarations(functions: Mapping[str, Function]) -> dict[str, str]:
    called = (item for function in functions.values() for item in function.declarations.items())
    return {name: text for name, text in called if name not in functions}


def _link(name: str) -> None:
    """Left unresolved, a symbol would compile and then crash."""
    import llvmlite.binding as llvm

    symbol = getattr(ctypes.pythonapi, name, None)
    if symbol is None:
        raise BackendError(f"generated code needs {name}, which this system lacks; use jit=False")
    llvm.add_symbol(name, ctypes.cast(symbol, ctypes.c_void_p).value)
