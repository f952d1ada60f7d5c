import pytest


@pytest.fixture
def csv(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "it's [a] *table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write
