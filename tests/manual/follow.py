"""`python -m tests.manual.follow PAGE` does in the current folder what a page says."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import graphnet as gn
from graphnet.cli import main
from graphnet.graph import build_with_dummy_sizes
from tests.manual.pages import blocks_of

# A command that needs no shell, and so no new interpreter.
_PLAIN = re.compile(r"graphnet ([^|&;<>$*`#\\~]*?)(?: > (\S+))?(?: +#.*)?")


def follow(page):
    namespace, printed = {"__name__": "__main__"}, StringIO()
    is_skipped = False
    for block in blocks_of(page):
        print(block.place, flush=True)
        tools = block.flags.get("tools", "").split(",")
        is_skipped = is_skipped and "output" in block.flags
        is_skipped |= not all(map(shutil.which, filter(None, tools)))
        if is_skipped or "needs" in block.flags:
            continue
        if "file" in block.flags:
            Path(block.flags["file"]).write_text(block.text, encoding="utf-8")
        if block.language == "json":
            build_with_dummy_sizes(gn.load_spec(json.loads(block.text)))
        elif "output" in block.flags:
            _find(block.text, printed.getvalue())
        elif block.language in ("sh", "python") and "file" not in block.flags:
            printed = StringIO()
            try:
                with redirect_stdout(printed), redirect_stderr(printed):
                    _run(block, namespace)
            finally:
                print(printed.getvalue()[-3000:])


def _run(block, namespace):
    if block.language == "python":
        exec(compile(block.text, block.place, "exec"), namespace)
        return
    assert "pip install" not in block.text, "would change the environment; mark it needs=download"
    commands = [_PLAIN.fullmatch(line) for line in block.text.replace("\\\n", "").splitlines()]
    if all(commands):
        for command in commands:
            _run_graphnet(*command.groups())
        return
    shell = ["bash", "-e", "-o", "pipefail", "-c", block.text]
    ended = subprocess.run(shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(ended.stdout)
    ended.check_returncode()


def _run_graphnet(arguments, file):
    with redirect_stdout(StringIO() if file else sys.stdout) as out:
        try:
            main(shlex.split(arguments))
        except SystemExit as exit:
            assert not exit.code, f"graphnet {arguments}"
    if file:
        Path(file).write_text(out.getvalue(), encoding="utf-8")


def _find(shown, printed):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(None, shown.splitlines()):
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("…"))
        assert line.strip() == "…" or any(re.fullmatch(pattern, each) for each in lines), line


if __name__ == "__main__":
    follow(sys.argv[1])
