"""Libraries in C programs and on other processors, where the tools for that are installed."""

import subprocess

import pytest

from graphnet.native.platforms import platform_for
from graphnet.native.signature import Status
from tests.native import models
from tests.native.running import (
    QEMU_ARM,
    VALGRIND,
    assert_close,
    need,
    on_x86_linux,
    outputs_like,
    run,
    run_in_node,
    with_wine,
    write_program,
)


def built(makers, folder, suffix, target, compiler, *flags):
    """Links all the models into main.exe, and returns what that must give."""
    cases = {make.__name__: make() for make in makers}
    for name, case in cases.items():
        case.model.to_library(folder / f"{name}{suffix}", target, **case.options)
    expected, files = write_program(cases, folder), [f"./{name}{suffix}" for name in cases]
    run(compiler, "main.c", *files, "-o", "main.exe", "-lm", *flags, folder=folder)
    return expected


def check(expected, folder, *runner):
    run(*runner, folder / "main.exe", folder=folder)
    assert_close(outputs_like(expected, (folder / "out.bin").read_bytes()), expected)


@on_x86_linux
def test_several_models_in_one_program_are_clean_under_valgrind(tmp_path):
    need("cc", "valgrind")
    makers = [*models.MAIN, models.convolutions, models.recurrent]
    expected = built(makers, tmp_path, ".o", "x86-64-v3", "cc")  # Valgrind lacks AVX-512.
    check(expected, tmp_path, *VALGRIND)


@on_x86_linux
def test_the_first_x86_64_processors(tmp_path):
    need("cc", "qemu-x86_64")
    expected = built(models.MAIN, tmp_path, ".so", "x86-64", "cc")
    check(expected, tmp_path, "qemu-x86_64", "-cpu", "qemu64")


@pytest.mark.parametrize(
    ("target", "compiler", "emulator", "lacking", "having"),
    [
        ("x86-64-v2", "x86_64-linux-gnu-gcc", "qemu-x86_64", "qemu64", "Nehalem"),
        ("x86-64-v3", "x86_64-linux-gnu-gcc", "qemu-x86_64", "Nehalem", "Haswell"),
        ("x86-64-v4", "x86_64-linux-gnu-gcc", "qemu-x86_64", "Haswell", None),
        ("arm64+dotprod", "aarch64-linux-gnu-gcc", "qemu-aarch64", "cortex-a53", "neoverse-n1"),
    ],
)
def test_a_processor_that_lacks_the_instructions_gets_an_error(
    target, compiler, emulator, lacking, having, tmp_path
):
    need(compiler, emulator)
    expected = built([models.table], tmp_path, ".o", target, compiler, "-static")
    result = subprocess.run([emulator, "-cpu", lacking, "main.exe"], cwd=tmp_path)
    assert result.returncode == Status.UNSUPPORTED_PROCESSOR
    if having:
        check(expected, tmp_path, emulator, "-cpu", having)


@pytest.mark.parametrize("target", ["arm64-linux", "arm64-linux+dotprod"])
def test_arm_linux(target, tmp_path):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    makers = [models.int8_transformer] if "+" in target else [*models.MAIN, models.convolutions]
    expected = built(makers, tmp_path, ".so", target, "aarch64-linux-gnu-gcc")
    check(expected, tmp_path, *QEMU_ARM)


@with_wine
def test_windows(tmp_path):
    need("x86_64-w64-mingw32-gcc", "wine")
    check(built(models.MAIN, tmp_path, ".dll", None, "x86_64-w64-mingw32-gcc"), tmp_path, "wine")


@pytest.mark.parametrize("make", [*models.MAIN, models.recurrent])
def test_webassembly(make, tmp_path):
    need("wasm-ld", "node")
    case = make()
    case.model.to_library(tmp_path / "model.wasm", **case.options)
    assert_close(*run_in_node("model", case, tmp_path))


@pytest.mark.parametrize(
    ("target", "start"),
    [
        ("arm64-macos", "cffaedfe0c000001"),
        ("x86-64-v3-macos", "cffaedfe07000001"),
        ("x86-64-v2-windows", "6486"),
        ("x86_64-pc-windows-msvc", "6486"),
        ("arm64-windows", "64aa"),
        ("wasm32", "0061736d"),
    ],
)
def test_an_object_needs_no_tool(target, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    models.table().model.to_library(tmp_path / "model.o", target)
    assert (tmp_path / "model.o").read_bytes().startswith(bytes.fromhex(start))


@pytest.mark.parametrize(
    ("suffix", "target", "name"),
    [
        (".o", "aarch64-unknown-linux-gnu", "arm64-linux"),
        (".o", "x86_64-w64-mingw32", "x86-64-windows"),
        (".o", "wasm32-unknown-unknown", "wasm32"),
        (".so", "X86-64-v4+avx512vnni", "x86-64-v4-linux+avx512vnni"),
        (".dylib", "arm64", "arm64-macos+dotprod"),
    ],
)
def test_the_names_of_targets(suffix, target, name):
    assert str(platform_for(suffix, target)) == name
