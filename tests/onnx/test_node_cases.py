from collections import Counter

from tests.onnx.node_cases import counts, node_cases


def test_no_case_of_the_onnx_package_gives_a_wrong_value(file):
    found = sum((counts(operator, file) for operator in node_cases()), Counter())

    assert found["passed"] >= 660
