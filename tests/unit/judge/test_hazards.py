"""Which hazards a made-up pair of builds has, and what they do to its verdict."""

import pytest
from runs import build, made_run

from buildmatrix.binary.facts import Binary, Kernel, TargetCode, Traits
from buildmatrix.judge.comparison import compare


def kernel(stack=0, is_stub=False):
    return Kernel(f"code {stack} {is_stub}", "data", 100, 16, stack, 0, is_stub=is_stub)


def library(kernels, target="sm_80", name="lib.so", is_read=True):
    traits = Traits() if is_read else None
    targets = {target: TargetCode(kernels=kernels)}
    return Binary(name, 1000, targets=targets, kernels_by_targets={target: sorted(kernels)}, traits=traits)


def judged(old, new, **manifest):
    run = made_run(gpus=["A100"], **manifest)
    run.builds = {key: build(key, artifacts=files) for key, files in (("base/v", old), ("v", new))}
    comparison = compare(run)
    return [hazard.kind for hazard in comparison.pairs[0].hazards], comparison.verdict


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ({"a": kernel(8)}, {"a": kernel(16)}, ["spill"]),
        ({"a": kernel(16)}, {"a": kernel(8)}, []),
        ({"a": kernel(8)}, {"a": kernel(8), "new": kernel(8)}, ["spill"]),
        ({"a": kernel(8)}, {"renamed": kernel(8)}, []),
        ({"a": kernel(is_stub=True)}, {"a": kernel(8)}, []),
    ],
)
def test_spills_are_a_ratchet(old, new, kinds):
    assert judged([library(old)], [library(new)], fail_on=["spill"]) == (kinds, "fail" if kinds else "pass")


@pytest.mark.parametrize(
    ("pattern", "verdict"),
    [
        ("stub", "pass"),
        ("A100", "pass"),
        ("mix", "pass"),
        ("stub:lib.so", "pass"),
        ("lib.so", "fail"),
        ("size", "fail"),
    ],
)
def test_what_waives_a_stub(pattern, verdict):
    old, new = ([library({"_Z3mixPf": kernel(is_stub=is_stub)})] for is_stub in (False, True))
    assert judged(old, new, accepted=[pattern]) == (["stub"], verdict)


@pytest.mark.parametrize(
    ("new", "kinds"),
    [
        ({"_Z3mixPfl": True}, ["stub"]),
        ({"_ZN3ops3mixEPf": True}, ["stub"]),
        ({"_Z3mixILi80EEvPf": False, "_Z3mixILi90EEvPf": True}, []),
        ({"_Z5otherPf": True}, ["lost_kernel"]),
    ],
)
def test_a_kernel_is_followed_through_a_new_signature(new, kinds):
    head = {name: kernel(is_stub=is_stub) for name, is_stub in new.items()}
    assert judged([library({"_Z3mixPf": kernel()})], [library(head)])[0] == kinds


def test_a_kernel_is_followed_into_another_file():
    old = [library({"a": kernel(), "b": kernel()}), library({"c": kernel()}, name="other.so")]
    new = [library({"a": kernel()}), library({"b": kernel(is_stub=True), "c": kernel()}, name="other.so")]
    assert judged(old, new) == (["stub"], "fail")


def test_a_kind_to_fail_on_that_cannot_be_looked_for_is_unchecked():
    old, new = ([library({"a": Kernel(code, "data", 100, is_stub=False)}, "compute_80")] for code in "xy")
    assert judged(old, old, fail_on=["spill"]) == ([], "pass")
    assert judged(old, new, fail_on=["spill"]) == ([], "inconclusive")
    released = [library({"a": kernel()}, is_read=False)]
    assert judged(released, [library({"a": kernel(8)})], fail_on=["spill"]) == ([], "inconclusive")
