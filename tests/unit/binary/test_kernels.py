from collections import namedtuple
from itertools import permutations

import pytest

from buildmatrix.binary.facts import IDENTITY_FIELDS, Binary, Kernel, TargetCode, add_kernel
from buildmatrix.judge.binaries import kernel_changes

KERNEL = Kernel(code="c", data="d", size=128, registers=8, stack=0, shared=0)


class LaterKernel(namedtuple("Fields", [*Kernel._fields, "new_statistic"]), Kernel):
    """A kernel as it will be once another statistic is read."""


def target_with(*kernels):
    code = TargetCode()
    for kernel in kernels:
        add_kernel(code, "k", kernel)
    return code


def changes(old, new):
    base, head = (Binary("lib.so", 1, targets={"sm_80": target_with(kernel)}) for kernel in (old, new))
    return [change.kind for change in kernel_changes(base, head)]


def test_a_new_statistic_makes_no_difference():
    later = LaterKernel(*KERNEL, new_statistic=7)
    assert later != KERNEL
    assert changes(KERNEL, later) == changes(later, KERNEL) == []
    assert changes(KERNEL, later._replace(data="other")) == ["constants"]
    assert target_with(later).fingerprint() == target_with(KERNEL, later).fingerprint()
    assert target_with(later).fingerprint() == target_with(KERNEL).fingerprint()


@pytest.mark.parametrize("field", IDENTITY_FIELDS)
def test_each_field_of_the_identity_makes_a_difference(field):
    other = KERNEL._replace(**{field: "other" if field in ("code", "data") else 99})
    assert changes(KERNEL, other) == ["constants" if field == "data" else "code"]
    assert target_with(other).fingerprint() != target_with(KERNEL).fingerprint()


def test_the_fingerprint_is_that_of_stored_reports():
    assert KERNEL.fingerprint("k") == b"('k', 'c', 'd', 128, 8, 0, 0)"


def test_kernels_of_one_name_all_count_in_any_order():
    kernels = [KERNEL, KERNEL._replace(code="a", registers=40), KERNEL._replace(data="e")]
    merged = {target_with(*order).kernels["k"] for order in permutations(kernels)}
    assert merged == {KERNEL._replace(code="a+c", data="d+e", registers=40)}


def test_a_target_whose_kernels_were_not_read_has_no_fingerprint():
    assert TargetCode(bytes=100).fingerprint() is None
