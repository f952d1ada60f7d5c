"""A slice of the fuzzing, and every input that is past a limit."""

import pytest

import graphnet as gn
from tests.stress import fuzzing
from tests.stress.excesses import CASES, Excess, dense, net
from tests.stress.isolation import failures


@pytest.mark.parametrize(
    ("mutant", "count"),
    [
        (fuzzing.SpecFile, 30),
        (fuzzing.Option, 15),
        (fuzzing.IdxFolder, 50),
        (fuzzing.ModelFile, 15),
        (fuzzing.TokenizerFile, 30),
        (fuzzing.OnnxFile, 20),
        (fuzzing.CacheFolder, 3),
    ],
)
def test_a_mutated_file_is_read_or_refused(mutant, count):
    assert not failures(mutant, range(count))


def test_each_excess_is_refused_under_a_cap_on_memory():
    assert not failures(Excess, range(len(CASES)))


def test_an_onnx_array_whose_name_is_not_text_is_refused(tmp_path):
    gn.compile(net(dense(2)), jit=False).to_onnx(path := tmp_path / "net.onnx")
    path.write_bytes(path.read_bytes().replace(b"weight", b"wei\xffht"))
    with pytest.raises(gn.ModelFileError, match="is damaged"):
        gn.from_onnx(path)
