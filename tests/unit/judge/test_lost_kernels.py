import pytest

from buildmatrix.binary.facts import Binary, Kernel, TargetCode
from buildmatrix.judge.hazards.lost_kernels import lost_kernels

FLOAT, DOUBLE, INT = (f"_Z5scaleI{letter}EvPT_" for letter in "fdi")


def binary(**kernels):
    return Binary("lib.so", 1, targets={"sm_80": TargetCode(kernels={n: Kernel(c, "", 1) for n, c in kernels.items()})})


@pytest.mark.parametrize(
    ("base", "head", "lost"),
    [
        ({"a": "1", "b": "2"}, {"a": "1"}, {"b"}),
        ({"a": "1", "b": "2"}, {"a": "1", "c": "3"}, {"b"}),
        ({"a": "1"}, {"renamed": "1"}, set()),
        ({FLOAT: "1"}, {DOUBLE: "2"}, set()),
        ({FLOAT: "1", DOUBLE: "2"}, {FLOAT: "1"}, {DOUBLE}),
        ({FLOAT: "1", DOUBLE: "2"}, {INT: "3"}, {FLOAT, DOUBLE}),
    ],
)
def test_a_kernel_is_lost_unless_another_takes_its_place(base, head, lost):
    assert lost_kernels(binary(**base), binary(**head)) == lost
