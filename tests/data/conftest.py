import sys

import pytest

_NAME = "it's [a] table.csv" if sys.platform == "win32" else "it's [a] *table.csv"


@pytest.fixture
def csv(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / _NAME
        path.write_bytes(text.encode(encoding))
        return path

    return write
