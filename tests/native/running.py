"""Calls an exported library: in this process, from a C program, or from JavaScript."""

import ctypes
import json
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

SHARED = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
QEMU_ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=99"]

on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
# Wine takes a minute to make its folder, so it runs only where one has been made.
with_wine = pytest.mark.skipif(
    "WINEPREFIX" not in os.environ, reason="runs under Wine, by .ci/emulated"
)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(*command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def assert_close(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, rtol=0, atol=2e-5 * abs(wanted).max())


class Library:
    def __init__(self, model, path, **options):
        need("cc")
        model.to_library(path := path.with_suffix(SHARED), **options)
        loaded = ctypes.CDLL(str(path))
        self.predict, self._bytes = (
            loaded[f"{path.stem}_{name}"] for name in ("predict", "workspace_bytes")
        )
        self._bytes.restype = ctypes.c_size_t

    def workspace_bytes(self, *counts):
        return self._bytes(*map(ctypes.c_int64, counts))

    def call(self, arrays, outputs, sizes=(), fill=0xFF):
        """The status. The workspace is misaligned and dirty, and nothing around it may change."""
        counts = len(arrays[0]), *sizes
        memory = np.full(self.workspace_bytes(*counts) + 131, fill, np.uint8)
        pointers = [*map(_pointer, [*arrays, *outputs]), *map(ctypes.c_int64, counts)]
        status = self.predict(*pointers, _pointer(memory[67:]))
        assert (memory[:67] == fill).all() and (memory[-64:] == fill).all()
        return status


def _pointer(array):
    if array.dtype == object:
        return (ctypes.c_char_p * len(array))(*((x and x.encode()) or None for x in array))
    return array.ctypes.data_as(ctypes.c_void_p)


def _c_array(name, array):
    """On the heap, where valgrind knows its bounds."""
    if array.dtype == object:
        texts = ("0" if x is None else json.dumps(x, ensure_ascii=False) for x in array)
        return f"const char *{name}[] = {{{', '.join(texts)}}};"
    return f"void *{name} = malloc({array.nbytes}); fread({name}, 1, {array.nbytes}, in);"


def write_program(cases, folder):
    """`main.c` makes each call of each case, from in.bin to out.bin. Returns what it must give."""
    lines, data, expected = [], b"", []
    for name, case in cases.items():
        for call in case.calls:
            expected += (outputs := case.expected(call))
            data += b"".join(x.tobytes() for x in call.arrays if x.dtype != object)
            ins, outs = (
                [f"{stem}{n}" for n in range(len(each))]
                for stem, each in (("x", call.arrays), ("y", outputs))
            )
            counts = ", ".join(map(str, (len(call.arrays[0]), *call.sizes)))
            lines += [
                "{",
                *map(_c_array, ins, call.arrays),
                *(
                    f"float *{y} = malloc({4 * x.size});"
                    for y, x in zip(outs, outputs, strict=True)
                ),
                f"void *work = malloc({name}_workspace_bytes({counts}));",
                f"int status = {name}_predict({', '.join(ins + outs)}, {counts}, work);",
                f"if (status != {name}_OK) return status;",
                *(f"fwrite({y}, 4, {x.size}, out);" for y, x in zip(outs, outputs, strict=True)),
                "}",
            ]
    includes = ["<stdio.h>", "<stdlib.h>", *(f'"{name}.h"' for name in cases)]
    start = 'int main(void) { FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");'
    text = [*(f"#include {each}" for each in includes), start, *lines, "return fclose(out); }"]
    (folder / "main.c").write_text("\n".join(text), encoding="utf-8")
    (folder / "in.bin").write_bytes(data)
    return expected


def outputs_like(expected, data):
    parts = np.split(np.frombuffer(data, np.float32), np.cumsum([x.size for x in expected])[:-1])
    return [part.reshape(x.shape) for part, x in zip(parts, expected, strict=True)]


_SCRIPT = """
const fs = require("fs"), [name, file] = process.argv.slice(2);
const compiled = new WebAssembly.Module(fs.readFileSync(name + ".wasm"));
const library = new WebAssembly.Instance(compiled, {Math}).exports, memory = library.memory;
const reserve = size => memory.grow(1 + (size >> 16)) * 65536;
const put = bytes => {
  const at = reserve(bytes.length);
  new Uint8Array(memory.buffer).set(bytes, at);
  return at;
};
const text = cell => cell === null ? 0 : put(Buffer.from(cell));
const bytes = x => Array.isArray(x) ? Uint32Array.from(x, text).buffer : Buffer.from(x, "hex");
for (const call of JSON.parse(fs.readFileSync(file))) {
  const inputs = call.inputs.map(x => put(Buffer.from(bytes(x))));
  const outputs = call.outputs.map(reserve), counts = call.counts.map(BigInt);
  const workspace = reserve(library[name + "_workspace_bytes"](...counts));
  const status = library[name + "_predict"](...inputs, ...outputs, ...counts, workspace);
  if (status) process.exit(status);
  outputs.forEach((at, n) =>
    fs.appendFileSync("out.bin", new Uint8Array(memory.buffer, at, call.outputs[n])));
}
"""


def run_in_node(name, case, folder):
    """Returns what NAME.wasm gives, and what it must give."""
    expected = list(map(case.expected, case.calls))
    calls = [
        {
            "inputs": [x.tolist() if x.dtype == object else x.tobytes().hex() for x in call.arrays],
            "outputs": [4 * y.size for y in outputs],
            "counts": [len(call.arrays[0]), *call.sizes],
        }
        for call, outputs in zip(case.calls, expected, strict=True)
    ]
    (folder / "calls.json").write_text(json.dumps(calls))
    (folder / "main.js").write_text(_SCRIPT)
    run("node", "main.js", name, "calls.json", folder=folder)
    expected = [y for outputs in expected for y in outputs]
    return outputs_like(expected, (folder / "out.bin").read_bytes()), expected
