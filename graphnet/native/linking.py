"""Turns an object file into a shared library, with the system's linker."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from graphnet.errors import ModelFileError
from graphnet.native.platforms import Platform
from graphnet.system import command_words

_CROSS_COMPILERS = {"linux": "{}-linux-gnu-gcc", "windows": "{}-w64-mingw32-gcc"}
_OBJECT = "model.o"


def linker_for(path: Path, platform: Platform) -> list[str]:
    """The command that links, without its output. It is empty for an object file."""
    if path.suffix.lower() == ".o":
        return []
    advice = f"Export {path.stem}.o, which needs no other tool"
    if platform.system == "wasm":
        if not (program := shutil.which("wasm-ld")):
            raise ModelFileError(f"{path} needs the linker wasm-ld. {advice}, or install lld.")
        return [program, "--no-entry", "--export=__heap_base", "--stack-first", _OBJECT]
    compiler = command_words(os.environ.get("CC", "")) or [_usual_compiler(platform)]
    if not (program := shutil.which(compiler[0])):
        raise ModelFileError(
            f"{path} needs a C compiler for {platform} to link it, and {compiler[0]!r} was not "
            f"found. {advice}, or name a compiler in $CC."
        )
    flags = {
        "linux": ["-shared", "-lm"],
        "macos": ["-dynamiclib", "-install_name", f"@rpath/{path.name}"],
        "windows": ["-shared", "-static-libgcc"],
    }
    return [str(Path(program).absolute()), *compiler[1:], _OBJECT, *flags[platform.system]]


def _usual_compiler(platform: Platform) -> str:
    if platform.is_like_host:
        return "cc"
    return _CROSS_COMPILERS.get(platform.system, "{}-apple-darwin-cc").format(platform.architecture)


def linked(code: bytes, linker: list[str], name: str) -> bytes:
    """The bytes of the shared library. It is linked under its final `name`, which a DLL records."""
    with tempfile.TemporaryDirectory(prefix="graphnet-") as folder:
        Path(folder, _OBJECT).write_bytes(code)
        result = subprocess.run(
            [*linker, "-o", f"./{name}"],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode or not Path(folder, name).exists():
            raise ModelFileError(
                f"{Path(linker[0]).name} could not link {name}. Export {Path(name).stem}.o, which "
                f"needs no other tool, or name another compiler in $CC.\n{result.stderr:.2000}"
            )
        return Path(folder, name).read_bytes()
