"""One library of several loses its device code."""

import pytest
from runs import build, made_run

from buildmatrix.binary.facts import Binary
from buildmatrix.judge.comparison import compare


def libraries(key, kernels_by_library):
    files = [
        Binary(name, 1000, kernels_by_targets={"sm_80": kernels.split()} if kernels else {})
        for name, kernels in kernels_by_library.items()
    ]
    return build(key, artifacts=files)


@pytest.mark.parametrize(
    ("head", "lost"),
    [
        ({"a.so": "add", "b.so": ""}, ["norm", "sum"]),
        ({"a.so": "add norm sum", "b.so": ""}, []),
        ({"a.so": "add", "b.so": "norm"}, []),
    ],
)
def test_kernels_are_lost_if_their_library_is_emptied_and_no_other_gains_them(head, lost):
    run = made_run(gpus=["A100"])
    run.builds = {"base/v": libraries("base/v", {"a.so": "add", "b.so": "norm sum"}), "v": libraries("v", head)}
    comparison = compare(run)
    (cover,) = comparison.pairs[0].of("coverage")
    assert (list(cover.kernels), comparison.exit_code()) == (lost, 1 if lost else 0)
