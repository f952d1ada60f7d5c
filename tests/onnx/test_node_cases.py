from collections import Counter

from tests.onnx.node_cases import counts, node_cases

# The cases of these take operands that graphnet refuses, or ask for a shape as the output.
NEVER_PASS = {"Max", "Min", "Shape"}
_PASSES = ("passed", "refused, but pass on their first output")


def test_no_case_of_the_onnx_package_gives_a_wrong_value(file):
    found = {operator: counts(operator, file) for operator in node_cases()}

    assert {name for name, each in found.items() if each.keys().isdisjoint(_PASSES)} == NEVER_PASS
    assert sum(found.values(), Counter())["passed"] >= 209
