"""A slice of the fuzzing, and every input that is past a limit."""

import pytest

from tests.stress.excesses import CASES, Excess
from tests.stress.fuzzing import IdxFolder, ModelFile, OnnxFile, Option, SpecFile
from tests.stress.isolation import failures


@pytest.mark.parametrize(
    ("mutant", "count"),
    [(SpecFile, 30), (Option, 15), (IdxFolder, 50), (ModelFile, 15), (OnnxFile, 20)],
)
def test_a_mutated_file_is_read_or_refused(mutant, count):
    assert not failures(mutant, range(count))


def test_each_excess_is_refused_under_a_cap_on_memory():
    assert not failures(Excess, range(len(CASES)))
