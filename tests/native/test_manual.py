"""The manual's C program, under valgrind and on other systems. tests/manual runs it on this one."""

import shutil
import warnings
from contextlib import chdir

import pytest

import graphnet as gn
from tests.manual.pages import ROOT, blocks_of
from tests.native.running import QEMU_ARM, VALGRIND, need, on_x86_linux, run, with_wine

NAMES = ["lenet", "gpt", "penguins"]
_BLOCKS = list(blocks_of("docs/native.md"))
TRAINING, COMPARISON = (block.text for block in _BLOCKS if block.language == "python")
[PROGRAM] = (block.text for block in _BLOCKS if block.flags.get("file") == "main.c")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder with the manual's models, and the variables of its Python."""
    folder, variables = tmp_path_factory.mktemp("manual"), {}
    shutil.copytree(ROOT / "specs", folder / "specs")
    (folder / "main.c").write_text(PROGRAM, encoding="utf-8")
    with chdir(folder), warnings.catch_warnings(action="ignore"):
        exec(TRAINING, variables)
    return folder, variables


@on_x86_linux
@pytest.mark.filterwarnings("ignore:.*missing")
@pytest.mark.parametrize(
    ("target", "compiler", "runner"),
    [
        ("x86-64-v3", "cc", [*VALGRIND, "--leak-check=full"]),
        (
            "arm64+dotprod",
            "aarch64-linux-gnu-gcc",
            QEMU_ARM,
        ),
        pytest.param("windows", "x86_64-w64-mingw32-gcc", ["wine"], marks=with_wine),
    ],
    ids=["valgrind", "arm", "windows"],
)
def test_it_gives_the_answers_of_predict(target, compiler, runner, request, monkeypatch):
    need(compiler, runner[0])
    folder, variables = request.getfixturevalue("trained")
    monkeypatch.chdir(folder)
    for name in NAMES:
        limits = {"time": 32} if name == "gpt" else None
        gn.load(f"{name}.safetensors").to_library(f"{name}.o", target, max_sizes=limits)
    files = ["main.c", *(f"{name}.o" for name in NAMES)]
    run(compiler, "-Wall", "-Werror", *files, "-lm", "-o", "main.exe", folder=folder)
    (folder / "answers.txt").write_bytes(run(*runner, "./main.exe", folder=folder))
    exec(COMPARISON, variables)


def test_it_has_twenty_lines():
    assert len(PROGRAM.splitlines()) <= 20
