"""Finite differences, and generated code beside the interpreter, for every built-in op."""

import pytest

import graphnet as gn
from graphnet.plugin import registered
from tests.ops.cases import CASES
from tests.ops.test_whole_numbers import EXACT


@pytest.mark.parametrize("case", CASES, ids=str)
def test_op(case):
    gn.testing.check_op(case.op, *case.shapes, **case.options)


def test_no_op_is_left_out():
    built_in = {n for n, c in registered(gn.Op).items() if c.__module__.startswith("graphnet.")}
    assert {case.op for case in CASES} | {op for op, *_ in EXACT} == built_in
