import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildmatrix.matrix import archs
from buildmatrix.matrix.gpus import capability_of, runs_on
from buildmatrix.worker.compiler_command import targets_of


def names(text):
    return [str(target) for target in archs.parse_archs(text)]


@pytest.mark.parametrize(
    "text",
    [
        "8.0 8.6+PTX", "8.0,8.6+PTX", "8.0; 8.6+ptx ", "sm_80 sm_86 compute_86", "80-real;86", "Ampere",
        "8.6 + PTX;8.0;8.0;", "8;8.6+PTX", '"8.0;8.6+PTX"', "SM80\nsm86+PTX",
        "-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_86,code=[sm_86,compute_86]",
    ],
)  # fmt: skip
def test_usual_spellings_mean_the_same(text):
    assert names(text) == ["sm_80", "sm_86", "compute_86"]


def test_suffixes_and_ptx_alone():
    assert names("9.0a;10.0f+PTX;120-virtual") == ["sm_90a", "sm_100f", "compute_100f", "compute_120"]


@pytest.mark.parametrize(("text", "advice"), [("", "empty"), ("Amper", "ampere"), ("12", '"12.0"'), ("8.10", "8.0")])
def test_bad_lists_say_what_to_write(text, advice):
    with pytest.raises(ValueError, match=advice):
        archs.parse_archs(text)


@given(
    st.sets(
        st.builds(archs.Target, st.booleans(), st.integers(30, 130), st.sampled_from(["", "a", "f"]), st.just("")),
        min_size=1,
    )
)
def test_what_we_write_reads_back(targets):
    ordered = tuple(sorted(targets))
    assert archs.parse_archs(archs.cmake_list(ordered)) == ordered
    assert targets_of(archs.gencode_flags(ordered)) == set(map(str, ordered))
    stand_in = archs.torch_stand_in(ordered)
    assert archs.parse_archs(archs.torch_list(stand_in)) == stand_in


@pytest.mark.parametrize(
    ("gpu", "capability"),
    [("A10", 86), ("A100", 80), ("L4", 89), ("T4", 75), ("T4000", 110), ("NVIDIA H100 80GB HBM3", 90),
     ("NVIDIA A100-SXM4-40GB", 80), ("GeForce RTX 4090", 89), ("3090", 86), ("9.0", 90), ("sm_120", 120)],
)  # fmt: skip
def test_gpu_names(gpu, capability):
    assert capability_of(gpu) == capability


def test_unknown_gpu_gets_a_suggestion():
    with pytest.raises(ValueError, match="H100"):
        capability_of("H1000")


@pytest.mark.parametrize(
    ("target", "runs", "does_not"),
    [("sm_80", [80, 86, 89], [75, 87, 90]), ("compute_80", [80, 87, 120], [75]), ("compute_90a", [90], [100, 120]),
     ("sm_100f", [100, 103], [110, 120]), ("compute_100f", [103], [120]), ("sm_87", [87], [89]),
     ("sm_101", [101], [103]), ("compute_101f", [101], [103]), ("compute_101", [103, 120], [100])],
)  # fmt: skip
def test_what_runs_where(target, runs, does_not):
    assert [gpu for gpu in runs + does_not if runs_on(archs.target_named(target), gpu)] == runs
