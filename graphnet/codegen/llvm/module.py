"""Turns generated functions into object code, and loads that into this process."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple
from weakref import finalize

from graphnet.codegen import cache as disk
from graphnet.codegen.llvm.code import Function
from graphnet.codegen.llvm.target import Target, using_llvm
from graphnet.errors import BackendError
from graphnet.system import symbol_address

Functions = Mapping[str, Function]


class ObjectCode(NamedTuple):
    imports: list[str]  # the C functions that it calls
    code: bytes


def vector_attributes(target: Target) -> str:
    """Attributes without which LLVM would split 512-bit vectors in two on some processors."""
    bits = target.vector_bytes * 8
    return f'noinline nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'


def module_text(functions: Functions, target: Target) -> str:
    parts = [
        f'target triple = "{target.triple}"',
        *(function.text(name) for name, function in functions.items()),
        *declarations(functions).values(),
        f"attributes #0 = {{ {vector_attributes(target)} }}",
    ]
    return "\n\n".join(parts) + "\n"


def target_machine(target: Target) -> Any:
    """Creates a new target machine, since an engine takes ownership of the one it is given."""
    with using_llvm() as llvm:
        family = llvm.Target.from_triple(target.triple)
        return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)


_compiling_machine = cache(target_machine)


def object_code(key: str, generate: Callable[[], Functions], target: Target) -> ObjectCode:
    """Returns the code that is cached under `key`, or else generates, compiles and caches it."""
    if (entry := disk.read(key)) is None:
        functions = generate()
        imports = (name for name in declarations(functions) if not name.startswith("llvm."))
        code = emit_object(module_text(functions, target), _compiling_machine(target))
        entry = " ".join(imports).encode() + b"\n" + code
        disk.write(key, entry)
    names, _, code = entry.partition(b"\n")
    return ObjectCode(names.decode().split(), code)


def emit_object(text: str, machine: Any) -> bytes:
    # The module gets its own context, since the global one never frees what is put in it.
    with (
        using_llvm() as llvm,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as parsed,
    ):
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        return bytes(machine.emit_object(parsed))


class Module:
    """Machine code in this process, which lasts as long as this object."""

    def __init__(self, objects: Iterable[ObjectCode], symbols: Iterable[str], target: Target):
        with using_llvm() as llvm:
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(target))
            finalize(self, _close, engine).atexit = False  # Threads may run it until the very end.
            for imports, code in objects:
                for name in imports:
                    _link(name)
                engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.addresses = {name: int(engine.get_function_address(name)) for name in symbols}


def _close(engine: Any) -> None:
    with using_llvm():
        engine.close()


def declarations(functions: Functions) -> dict[str, str]:
    called = (item for function in functions.values() for item in function.declarations.items())
    return {name: text for name, text in called if name not in functions}


@cache
def _link(name: str) -> None:
    """Tells LLVM the address of a C function. With an unresolved symbol, code would crash."""
    if (address := symbol_address(name)) is None:
        raise BackendError(f"generated code needs {name}, which this system lacks; use jit=False")
    with using_llvm() as llvm:
        llvm.add_symbol(name, address)
