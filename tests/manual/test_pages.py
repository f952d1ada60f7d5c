"""Each page works as written, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import PAGES, ROOT, blocks_of, prose_of
from tests.mpi.launching import ENVIRONMENT

each_page = pytest.mark.parametrize("page", PAGES)


@each_page
def test_every_block_says_what_it_is(page):
    for block in blocks_of(page):
        assert block.language in ("sh", "python", "json", "text", "toml", "c", "js"), block.place
        assert block.flags.keys() <= {"file", "needs", "output", "tools"}, block.place
        assert block.flags.get("needs") in (None, "download", "gpu", "cluster", "time"), block.place


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if any(b.language != "text" and "needs" not in b.flags for b in blocks_of(page))
    ],
)
def test_the_samples_work(page, tmp_path):
    """In a process of their own, since they register plugins and start MPI."""
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ended = subprocess.run(
        [sys.executable, "-m", "tests.manual.follow", page],
        cwd=tmp_path,
        env=ENVIRONMENT | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    if ended.returncode:
        pytest.fail(ended.stdout[-6000:], pytrace=False)


@each_page
def test_the_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', prose)
    assert [link for link in links if not resolves(link, ROOT / page)] == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in prose_of("README.md")] == []


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
