"""The lists that `advise` can vouch for."""

from buildmatrix.binary.facts import Binary, Kernel, TargetCode
from buildmatrix.judge.advice.lists import Lists


def lists(targets, gpus, stubs=()):
    code = {name: TargetCode(kernels={"k": Kernel(name, "", 100, is_stub=name in stubs)}) for name in targets.split()}
    return Lists(Binary("lib.so", 1000, targets=code, kernels_by_targets={targets: ["k"]}), gpus)


def named(found):
    return {" ".join(map(str, each.targets)): each for each in found.harmless()}


def test_a_target_that_no_listed_gpu_loads_is_dropped():
    assert list(named(lists("sm_75 sm_80 sm_90", ["T4", "H100"]))) == ["sm_75 sm_90"]


def test_a_gpu_may_share_an_older_ones_code_and_the_list_says_so():
    found = named(lists("sm_80 sm_86", ["A100", "A10"]))
    assert sorted(found) == ["sm_80", "sm_80 sm_86"]
    assert {gpu: str(target) for gpu, target in found["sm_80"].sharing.items()} == {"A10": "sm_80"}


def test_no_list_leaves_a_gpu_a_stub_where_it_has_a_real_kernel():
    assert list(named(lists("sm_80 sm_86", ["A100", "A10"], stubs=["sm_80"]))) == ["sm_80 sm_86"]


def test_a_gpu_that_is_left_with_ptx_is_named_and_keeps_its_cover():
    all_lists = lists("sm_80 sm_90 compute_80", ["A100", "H100"])
    with_ptx = named(all_lists)["sm_80 compute_80"]
    assert with_ptx.compiling == ["H100"]
    assert all_lists.cover_with(with_ptx.targets) == {"A100": "native", "H100": "jit"}
