"""A slice of the fuzzing, and every input that is past a limit."""

import pytest

from tests.stress import fuzzing
from tests.stress.excesses import CASES, Excess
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
