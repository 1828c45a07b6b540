"""Advice on real builds, and the advised options really built."""

import json
import zipfile

import pytest
from projects import CUDA_COMMAND, in_process

from buildmatrix.matrix.archs import gencode_flags, parse_archs

WIDE = "7.5;8.0;8.6;9.0+PTX"
SHARED = """
template <int N> __global__ void series(float* x) {
  float sum = 0;
#pragma unroll
  for (int i = 1; i <= 20 * N; ++i) sum += __sinf(x[i] * i) / (i + N);
  *x = sum;
}
"""
SOURCES = {
    "one.cu": SHARED + "void one(float* x) { series<1><<<1, 1>>>(x); series<2><<<1, 1>>>(x); series<3><<<1, 1>>>(x); }",
    "two.cu": SHARED + "void two(float* x) { series<3><<<1, 1>>>(x); }",
}
GUARDED = """
#include <cuda_pipeline.h>
__global__ void hopper_only(float* x) {
#if __CUDA_ARCH__ >= 900
  *x = 1;
#endif
}
__global__ void stage(float* x) {
  __shared__ float s;
#if __CUDA_ARCH__ >= 860
  __pipeline_memcpy_async(&s, x, 4); __pipeline_commit(); __pipeline_wait_prior(0);
#else
  s = x[0];
#endif
  x[1] = s;
}
"""


@pytest.fixture(scope="module")
def build(nvcc, tmp_path_factory):
    def make(archs, *options, sources=SOURCES):
        library = nvcc(tmp_path_factory.mktemp("advise"), sources, *gencode_flags(parse_archs(archs)), *options)
        with zipfile.ZipFile(library.with_suffix(".whl"), "w", zipfile.ZIP_DEFLATED) as wheel:
            wheel.write(library, "lib.so")
        return library

    return make


@pytest.fixture(scope="module")
def wide(build):
    return build(WIDE, "-lineinfo", "-g")


def advised(file, gpus, *options):
    return in_process("advise", file, "--gpus", gpus, "--format", "json", *options)


@pytest.mark.parametrize("limit", ["10 MB", "1"])
def test_the_first_option_weighs_what_was_predicted(build, wide, limit):
    for suffix in (".so", ".whl"):
        result = advised(wide.with_suffix(suffix), "A100,H100", "--max-size", limit)
        option = result.json["options"][0]
        assert (result.code, option["fits"]) == ((1, False) if limit == "1" else (0, True))
        flags = ["-Xlinker=-s"] if option["strip"] else ["-lineinfo", "-g"]
        flags += ["-Xfatbin=-compress-all", f"--compress-mode={option['compress']}"] if option["compress"] else []
        built = build(option["archs"], *flags).with_suffix(suffix)
        assert option["predicted_size"] == pytest.approx(built.stat().st_size, rel=0.03, abs=8192)
        assert (
            in_process("inspect", built, "--gpus", "A100,H100", "--format", "json").json["coverage"]
            == option["coverage"]
        )


def test_the_tighter_the_limit_the_more_is_given_up(wide):
    seen, limit = [], wide.stat().st_size
    while (result := advised(wide, "A100,A10,H100", "--max-size", limit)).code == 0:
        option = result.json["options"][0]
        seen.append((option["archs"], option["compress"], option["coverage"]["H100"]))
        limit = option["predicted_size"] - 1
    assert seen[0] == ("8.0;8.6;9.0+PTX", None, "native")
    compressed, shared = seen.index(("8.0;8.6;9.0", "size", "native")), seen.index(("8.0;9.0", "size", "native"))
    assert compressed < shared
    assert all(cover == "native" for *_, cover in seen[: shared + 1])
    assert result.json["advice"].startswith("Nothing fits")


def test_copies_and_templates_are_counted(wide):
    found = advised(wide, "A100").json
    assert [(each["kernel"], each["copies"]) for each in found["duplicates"]] == [("void series<3>(float*)", 2)]
    assert [(each["name"], each["instances"]) for each in found["families"]] == [("series", 3)]
    assert 0 < found["duplicates"][0]["bytes"] < found["families"][0]["bytes"] / 2


def test_no_option_leaves_a_stub_and_a_lost_path_is_said(build):
    file = build("8.0;8.6;9.0+PTX", sources={"k.cu": GUARDED + SOURCES["one.cu"]})
    assert all("9.0" in option["archs"] for option in advised(file, "A100,H100", "--max-size", "1").json["options"])
    smallest = advised(file, "A100,A10", "--max-size", "1").json["options"][0]
    assert smallest["archs"] == "8.0"
    assert "asynchronous-copy paths in 1 kernel on A10" in smallest["gives_up"]

    unserved = advised(file, "V100,A100")
    assert (unserved.code, unserved.json["options"], "V100" in unserved.json["advice"]) == (1, [], True)


def test_targets_of_a_few_files_do_not_become_the_list(nvcc, build, tmp_path):
    hopper = nvcc(tmp_path, {"hopper.cu": SOURCES["one.cu"]}, "-gencode=arch=compute_90a,code=sm_90a", output="h.o")
    file = build("7.5;8.0;9.0+PTX", hopper, sources={"k.cu": "__global__ void plain(int* x) { *x = 1; }"})
    assert advised(file, "A100,H100").json["options"][0]["archs"] == "8.0;9.0+PTX"


def test_ptx_is_not_moved_to_a_target_that_takes_other_paths(build):
    file = build("8.0;9.0+PTX", sources={"k.cu": GUARDED})
    assert {option["archs"] for option in advised(file, "A100").json["options"]} == {"8.0;9.0+PTX", "8.0"}


def test_a_run_past_its_limit_is_advised_and_its_folder_can_be_asked(project):
    tables = f'[matrix]\narchs = "{WIDE}"\n[gate]\ngpus = ["A100"]\nmax_size = "70 kB"'
    result = project.write({"kernel.cu": SOURCES["one.cu"]}).recipe(CUDA_COMMAND, tables)("run")
    assert "To fit, build for 8.0" in result.findings
    found = json.loads(in_process("advise", project.out, "--format", "json").out)
    assert (found["max_size"], found["advice"] in result.json["findings"]) == (70_000, True)
    assert any(option["compress"] for option in found["options"])
    assert 0 < found["options"][0]["compiler_seconds"] < sum(result.json["variants"][0]["arch_seconds"].values())
