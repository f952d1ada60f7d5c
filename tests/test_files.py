import os
import stat

import pytest

from graphnet.files import atomic_write, require_writable


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, OSError])
def test_a_write_that_is_cut_short_leaves_the_old_file_and_nothing_else(tmp_path, error):
    path = tmp_path / "old"
    path.write_bytes(b"old")
    for target in path, tmp_path / "new":
        with pytest.raises(error), atomic_write(target) as file:
            file.write(b"half")
            raise error
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.posix
def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.posix
def test_what_cannot_be_written_is_known_beforehand(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path, tmp_path / "pipe", tmp_path / "absent" / "file":
        with pytest.raises(OSError):
            require_writable(path)
