"""The difference between two builds' compiler commands."""

import pytest
from compiles import command

from buildmatrix.judge.flags import flag_changes


@pytest.mark.parametrize(
    ("base", "head", "lost", "gained"),
    [
        (
            "--default-stream per-thread",
            "--default-stream legacy",
            ["--default-stream=per-thread"],
            ["--default-stream=legacy"],
        ),
        ("-rdc true", "-rdc true -rdc false", ["-rdc=true"], ["-rdc=false"]),
        ("", "-cudart shared", [], ["-cudart=shared"]),
        ("--new 1", "--new 2", ["--new 1"], ["--new 2"]),
        ("-rdc=true -use_fast_math -Xcompiler=-g", "-rdc true --use_fast_math --compiler-options -g", [], []),
        ("-Xptxas -O3", "-O3", ["-Xptxas=-O3"], ["-O3"]),
        ("-Xlinker -rpath=b", "-Xlinker -rpath=/abs/build/b", ["-Wl,-rpath=b"], ["-Wl,-rpath=/abs/build/b"]),
        ("-Wl,-rpath,/a::", "-Wl,-rpath -Wl,/a:/b", [], ["-Wl,-rpath=/b"]),
        ("-Wl,-soname,a.so.1", "-Wl,-soname,a.so.2,--as-needed", [], ["-Wl,--as-needed"]),
        ("-arch sm_80 -I a -MT x", "-gencode arch=compute_90,code=sm_90 -Ib -MT y", [], []),
    ],
)
def test_a_change_is_shown_with_its_value(base, head, lost, gained):
    changes = flag_changes([command(f"nvcc {base} a.cu")], [command(f"nvcc {head} a.cu")])
    assert [change.flag for change in changes if not change.is_gained] == lost
    assert [change.flag for change in changes if change.is_gained] == gained
