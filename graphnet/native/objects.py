"""A library's functions and constants, and the object file that holds them."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.code import POINTER, Function, Value
from graphnet.codegen.llvm.library import Recipe
from graphnet.codegen.llvm.module import declarations, emit_object, vector_attributes
from graphnet.codegen.llvm.target import using_llvm
from graphnet.errors import ModelFileError
from graphnet.native.platforms import Platform
from graphnet.runtime.memory import SLACK
from graphnet.schedule.memory import ALIGNMENT

_MOST_BYTES = 2**31 - 2**26  # Code reaches its constants by offsets of 32 bits.
# WebAssembly has no C library, so these come from JavaScript's Math.
_FROM_MATH = {name + suffix: name for name in ("sin", "cos", "pow") for suffix in ("", "f")}


class Constants:
    """One read-only block, in which equal arrays are stored once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._starts: dict[bytes, int] = {}

    def add(self, array: NDArray[Any]) -> int:
        """Stores the array, and returns its offset."""
        values = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        if (key := hashlib.sha256(values).digest()) not in self._starts:
            self.data += bytes(-len(self.data) % ALIGNMENT)
            self._starts[key] = len(self.data)
            self.data += values
        if len(self.data) > _MOST_BYTES:
            raise ModelFileError("a library holds under 2 GB of weights. Quantize or prune first.")
        return self._starts[key]

    def pointer(self, code: Function, array: NDArray[Any] | None = None) -> Value:
        """A pointer to a stored copy of `array`, or else to the whole block."""
        start = 0 if array is None else self.add(array)
        return Value(code, POINTER, f"getelementptr (i8, ptr @constants, i64 {start})")


class LibraryModule:
    """Only the exported functions are visible, so any number of models link into one program."""

    def __init__(self, platform: Platform, is_shared: bool):
        self.platform, self.constants = platform, Constants()
        self.definitions: list[str] = []  # in LLVM's text
        self._is_shared = is_shared
        self._functions: dict[str, Function] = {}
        self._kernels: dict[Recipe, str] = {}

    def add(self, stem: str, function: Function, runs_anywhere: bool = False) -> str:
        """Returns the function's name. One that `runs_anywhere` uses no optional instruction."""
        name = f"{stem}.{len(self._functions)}"
        self._define(name, function, "internal", f"#{int(runs_anywhere)}")
        return name

    def kernel(self, recipe: Recipe) -> str:
        if recipe not in self._kernels:
            self._kernels[recipe] = self.add(recipe.kind, recipe.generate())
        return self._kernels[recipe]

    def export(self, name: str, function: Function) -> None:
        system = self.platform.system
        linkage = "dllexport" * (system == "windows" and self._is_shared)
        in_wasm = f' "wasm-export-name"="{name}"' * (system == "wasm")
        self._define(name, function, linkage, f"#1{in_wasm}")

    def object_code(self) -> bytes:
        """LLVM would take long to parse the weights as text, so they replace zeros afterwards."""
        data, target = self.constants.data, self.platform.target
        mark = hashlib.sha256(data).hexdigest()
        zeros = f"[{len(data) + SLACK} x i8]"
        block = (
            f"@constants = internal constant <{{[{len(mark)} x i8], {zeros}}}> "
            f'<{{[{len(mark)} x i8] c"{mark}", {zeros} zeroinitializer}}>, align {ALIGNMENT}'
        )
        with using_llvm() as llvm:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
            machine = llvm.Target.from_triple(target.triple).create_target_machine(
                target.cpu,
                target.features,
                opt=2,
                reloc="static" if self.platform.system == "wasm" else "pic",
                codemodel="small",
            )
        code = bytearray(emit_object(self._text(block), machine))
        start = code.index(mark.encode())
        code[start : start + len(data)] = data
        return bytes(code)

    def _define(self, name: str, function: Function, linkage: str, attributes: str) -> None:
        self._functions[name] = function
        self.definitions.append(function.text(name, linkage, attributes))

    def _text(self, constants: str) -> str:
        platform, target = self.platform, self.platform.target
        called = declarations(self._functions)
        if platform.system == "wasm":
            called = {name: _imported(name, text) for name, text in called.items()}
        baseline = '"target-features"="+xsave"' if target.is_x86 else ""
        return "\n\n".join(
            [
                f'target triple = "{target.triple}"',
                constants,
                *self.definitions,
                *called.values(),
                f'attributes #0 = {{ {vector_attributes(target)} "tune-cpu"="{platform.tuning}" }}',
                f"attributes #1 = {{ noinline nounwind {baseline} }}",
            ]
        )


def _imported(name: str, declaration: str) -> str:
    if name.startswith("llvm."):
        return declaration
    if name not in _FROM_MATH:
        raise ModelFileError(f"WebAssembly lacks {name} in float64. Load the model as float32.")
    return f'{declaration} "wasm-import-module"="Math" "wasm-import-name"="{_FROM_MATH[name]}"'
