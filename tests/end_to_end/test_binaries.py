"""The reader, `inspect` and `compare` on files that nvcc has just written."""

import re
import struct
import subprocess
import zipfile

import pytest
from projects import buildmatrix

from buildmatrix.binary.coverage import cover_of
from buildmatrix.binary.files import read_binary
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.prediction import predicted_size
from buildmatrix.errors import InputError
from buildmatrix.judge.binaries import kernel_changes
from buildmatrix.matrix.archs import gencode_flags, parse_archs

SOURCE = """
#include <cassert>
__constant__ float table[4] = {1, 2, 3, 4};
namespace { __global__ void hidden(double* x) { assert(x); x[threadIdx.x] *= 1.23456789; } }
__global__ void lookup(float* x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = table[threadIdx.x & 3];
  __syncthreads();
  x[threadIdx.x] = tile[63 - threadIdx.x];
}
__global__ void spill(float* x, int n) { float a[40]; for (int i = 0; i < 40; ++i) a[i] = x[i]; x[0] = a[n]; }
void launch() { hidden<<<1, 1>>>(nullptr); lookup<<<1, 1>>>(nullptr); spill<<<1, 1>>>(nullptr, 0); }
"""
WIDE = "8.0;9.0a;10.0f;12.0+PTX"


def gencode(archs):
    return gencode_flags(parse_archs(archs))


@pytest.fixture(scope="module")
def wide(nvcc, tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("wide"), {"k.cu": SOURCE}, *gencode(WIDE))


@pytest.fixture(scope="module")
def narrow(nvcc, tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("narrow"), {"k.cu": SOURCE}, *gencode("8.0;12.0+PTX"))


def wheel_of(library):
    path = library.with_name("x-1.0-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(library, "x/lib.so")
        wheel.writestr("x-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return path


def test_inspect(wide):
    found = buildmatrix("inspect", wide, "--kernels", "--gpus", "T4,A100,B300,12.1", "--format", "json").json
    assert sum(found["parts"].values()) == found["size"] == wide.stat().st_size
    assert {t: code["kernels"] for t, code in found["targets"].items()} == dict.fromkeys(map(str, parse_archs(WIDE)), 3)
    assert found["coverage"] == {"T4": "none", "A100": "native", "B300": "native", "12.1": "native"}
    assert found["unused_targets"] == ["sm_90a", "compute_120"]
    assert "spill(float*, int)" in buildmatrix("inspect", wide, "--kernels").out


@pytest.mark.parametrize(
    ("version", "options"), [("13.0", []), ("13.0", ["-rdc=true"]), ("12.4", ["-Xfatbin=-compress-all"])]
)
def test_resources_agree_with_cuobjdump(toolkit, install, tmp_path, version, options):
    library = toolkit(version)(tmp_path, {"k.cu": SOURCE}, *gencode("8.0;9.0a"), *options)
    cuobjdump = install("cuda-cuobjdump", "cuda-version=13.0") / "cuobjdump"
    expected = {}
    for image in subprocess.check_output([cuobjdump, "-res-usage", library], text=True).split("Fatbin elf code")[1:]:
        for name, *numbers in re.findall(
            r"Function (_Z\S+|__nv_static\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", image
        ):
            expected[re.search(r"arch = (\w+)", image)[1], stable_name(name)] = tuple(map(int, numbers))
    targets = read_binary(library).targets
    assert len(expected) == 6
    found = {
        (target, name): (kernel.registers, kernel.stack, kernel.shared)
        for target, code in targets.items()
        for name, kernel in code.kernels.items()
    }
    assert found == expected


@pytest.mark.parametrize(
    ("host", "options"),
    [("gcc", ["-Xfatbin=-compress-all", "--compress-mode=size"]), ("gcc", ["-lineinfo"]), ("clang", [])],
)
def test_device_code_is_the_same_across_paths_hosts_compression_and_lists(toolkit, wide, tmp_path, host, options):
    other = toolkit(host=host)(tmp_path / "a/longer/path", {"k.cu": SOURCE}, *gencode("8.0;12.0+PTX"), *options)
    assert kernel_changes(read_binary(wide), read_binary(other)) == []


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("1.23456789", "1.23456788", {"hidden"}),
        ("63 -", "62 -", {"lookup"}),
        ("3, 4}", "3, 5}", {"hidden", "lookup", "spill"}),
    ],
)
def test_device_code_differs_when_only_a_constant_does(nvcc, narrow, tmp_path, old, new, changed):
    edited = nvcc(tmp_path, {"k.cu": SOURCE.replace(old, new)}, *gencode("8.0;12.0+PTX"))
    result = buildmatrix("compare", narrow, edited, "--format", "json")
    for target in ("sm_80", "sm_120", "compute_120"):
        delta = result.delta("device_code", target)
        assert delta["verdict"] == "changed"
        assert {re.search(r"(\w+)\((double|float)", name)[1] for name in delta["kernels"]} == changed
    assert "a GPU run" in result.findings


@pytest.mark.parametrize("pack", [lambda path: path, wheel_of], ids=["library", "wheel"])
def test_keep_predicts_the_real_build(wide, narrow, pack):
    binary = read_binary(pack(wide))
    predicted, _ = predicted_size(pack(wide), binary, "8.0;12.0+PTX")
    assert sum(binary.parts.values()) == binary.size
    assert predicted == pytest.approx(pack(narrow).stat().st_size, abs=4096 if pack(wide) == wide else 600)
    with pytest.raises(InputError, match="has no sm_75"):
        predicted_size(pack(wide), binary, "7.5")


def test_ptx_of_90a_covers_nothing_newer(nvcc, tmp_path):
    binary = read_binary(nvcc(tmp_path, {"k.cu": SOURCE}, *gencode("compute_90a"), output="k.o"))
    assert [cover_of(binary, gpu).level for gpu in ("H100", "12.0")] == ["jit", "none"]


@pytest.fixture(scope="module")
def archive(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    nvcc(folder, {"k.cu": SOURCE}, *gencode("8.0;9.0"), "-Xfatbin=-compress-all", output="k.o")
    nvcc(folder, {"old.cu": "__global__ void only_ampere() {}"}, *gencode("8.0"), output="old.o")
    subprocess.run(
        [nvcc.host.with_name("x86_64-conda-linux-gnu-ar"), "rc", "lib.a", "k.o", "old.o"], cwd=folder, check=True
    )
    return folder / "lib.a"


def test_one_file_left_behind_makes_cover_partial(archive):
    found = buildmatrix("inspect", archive, "--gpus", "8.0,9.0", "--format", "json").json
    assert found["coverage"] == {"8.0": "native", "9.0": "partial"}
    assert found["uncovered_kernels"] == {"9.0": ["only_ampere()"]}
    assert sum(found["parts"].values()) == found["size"]


def gpus_lost(old, new):
    report = buildmatrix("compare", old, new, "--format", "json").json
    return [d["name"] for d in report["deltas"] if (d["metric"], d["verdict"]) == ("coverage", "worse")]


def as_arm(path):
    data = bytearray(path.read_bytes())
    struct.pack_into("<H", data, 18, 183)  # e_machine: EM_AARCH64
    path.with_name(f"arm-{path.name}").write_bytes(data)
    return path.with_name(f"arm-{path.name}")


def test_an_x86_build_cannot_lose_a_gpu_that_only_arm_machines_have(nvcc, tmp_path):
    lists = {"old.so": "8.0+PTX", "new.so": "8.0;9.0;10.0;12.0a", "orin.so": "8.7;8.0+PTX"}
    source = {"k.cu": "__global__ void kernel() {}"}
    old, new, orin = (nvcc(tmp_path, source, *gencode(archs), output=name) for name, archs in lists.items())
    assert gpus_lost(old, new) == gpus_lost(wheel_of(old), new) == []
    assert "Jetson" not in buildmatrix("compare", old, new, "--format", "markdown").out
    assert gpus_lost(as_arm(old), as_arm(new)) == ["JetsonOrin", "JetsonThor", "GB10"]
    assert gpus_lost(orin, new) == ["JetsonOrin"]


def test_compare_judges_size_and_cover(wide, narrow):
    assert buildmatrix("compare", wide, wide).code == 0
    assert buildmatrix("compare", narrow, wide).code == 1
    assert buildmatrix("compare", narrow, wide, "--threshold", "500%").code == 0
    assert "H100 (9.0)" in buildmatrix("compare", wide, narrow).out


def test_a_shared_library_that_is_cut_is_refused(wide, tmp_path):
    data = wide.read_bytes()
    for length in range(0, len(data), len(data) // 20):
        (tmp_path / "cut.so").write_bytes(data[:length])
        with pytest.raises(InputError, match="cannot be read"):
            read_binary(tmp_path / "cut.so")


def test_a_fatbin_that_was_made_into_an_array_gives_cover(nvcc, tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    command = [nvcc.bin / "nvcc", "-ccbin", nvcc.host, "-fatbin", *gencode("8.0"), "k.cu", "-o", "k.fatbin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    numbers = ",".join(map(str, (tmp_path / "k.fatbin").read_bytes()))
    (tmp_path / "k.cpp").write_text(f"extern const unsigned char image[] = {{{numbers}}};")
    subprocess.run([nvcc.host, "-shared", "k.cpp", "-o", "k.so"], cwd=tmp_path, check=True)
    found = buildmatrix("inspect", tmp_path / "k.so", "--gpus", "T4,A100", "--format", "json").json
    assert found["coverage"] == {"T4": "none", "A100": "native"}
    assert found["parts"]["device code sm_80"] == found["targets"]["sm_80"]["bytes"]
    assert sum(found["parts"].values()) == found["size"]
