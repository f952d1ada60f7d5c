"""What is found out about the processor that this process runs on."""

import llvmlite.binding as llvm
import pytest

from graphnet.codegen.llvm import target


@pytest.mark.parametrize("listed", [{}, {"neon": True, "sve": False}])
@pytest.mark.parametrize("is_present", [False, True])
def test_the_system_says_whether_arm_has_dot_products(monkeypatch, listed, is_present):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(listed))
    monkeypatch.setattr(target, "has_arm_dot_product", lambda: is_present)
    host = target.host_target.__wrapped__()
    assert host.has("dotprod") == is_present
    assert host.has("neon") or not listed
