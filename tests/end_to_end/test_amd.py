"""HIP code from a real clang, with no ROCm."""

import random
import re
import struct
import subprocess

import pytest
import zstandard
from projects import in_process

from buildmatrix.binary.files import read_binary
from buildmatrix.errors import InputError

SOURCE = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
__attribute__((global)) void scale(float* x) { x[0] *= 2; }
__attribute__((global)) void table(float* x, int n) {
  float t[SIZE];
  for (int i = 0; i < SIZE; ++i) t[i] = x[i];
  x[0] = t[n % SIZE];
}
"""


@pytest.fixture(scope="module")
def hip(llvm, tmp_path_factory):
    def make(*targets, size=2, options=()):
        folder = tmp_path_factory.mktemp("hip")
        (folder / "a.hip").write_text(SOURCE)
        archs = [f"--offload-arch={target}" for target in targets]
        clang = [llvm / "clang-20", "-O2", "-fPIC", "-nogpuinc", "-nogpulib", f"-DSIZE={size}", *archs, *options]
        subprocess.run([*clang, "-c", "a.hip", "-o", "a.o"], cwd=folder, check=True)
        if {"--cuda-device-only", "-fgpu-rdc"}.intersection(options):
            return folder / "a.o"
        subprocess.run([llvm / "ld.lld", "-shared", "a.o", "-o", "lib.so"], cwd=folder, check=True)
        return folder / "lib.so"

    return make


def inspected(file, *options):
    return in_process("inspect", file, "--kernels", "--format", "json", *options).json


@pytest.mark.parametrize("options", [(), ("--offload-compress",)])
def test_targets_and_cover(hip, options):
    answer = inspected(hip("gfx90a", "gfx942", "gfx1100", options=options), "--gpus", "MI300X,MI250X,MI100,H100")
    assert {name: target["kernels"] for name, target in answer["targets"].items()} == {
        "gfx90a": 2,
        "gfx942": 2,
        "gfx1100": 2,
    }
    assert answer["coverage"] == {"MI300X": "native", "MI250X": "native", "MI100": "none", "H100": "none"}
    assert sum(answer["parts"].values()) == answer["size"]


def test_registers_and_spills_are_those_that_llvm_reads(hip, llvm):
    file = hip("gfx942", size=900, options=["--cuda-device-only", "--no-gpu-bundle-output"])
    notes = subprocess.check_output([llvm / "llvm-readobj", "--notes", file], text=True)
    ours = [kernel["targets"]["gfx942"] for kernel in inspected(file)["kernels"]]
    for key, name in {
        "registers": "vgpr_count",
        "stack": "private_segment_fixed_size",
        "spills": "vgpr_spill_count",
    }.items():
        assert [kernel[key] for kernel in ours] == list(map(int, re.findall(rf"\.{name}:\s+(\d+)", notes)))
    assert ours[1]["stack"] > 0


def test_a_lost_target_is_a_lost_gpu_and_a_new_stack_is_a_spill(hip):
    old = hip("gfx90a", "gfx942")
    result = in_process("compare", old, hip("gfx942"), "--format", "json")
    assert (result.code, result.delta("coverage", "MI250X")["head"]) == (1, "none")
    assert result.delta("device_code", "gfx942")["verdict"] == "same"
    spilling = in_process("compare", old, hip("gfx90a", "gfx942", size=900), "--format", "json").json["hazards"]
    assert {(each["kind"], each["gpu"]) for each in spilling} == {("spill", "MI250X"), ("spill", "MI300X")}


def test_a_generic_target_serves_its_family(hip):
    file = hip("gfx11-generic", options=["-mcode-object-version=6"])
    assert inspected(file, "--gpus", "RX 7600,gfx1201")["coverage"] == {"RX 7600": "native", "gfx1201": "none"}


def test_code_that_is_not_linked_yet_is_unread_and_not_absent(hip):
    text = in_process("inspect", hip("gfx942", options=["-fgpu-rdc"])).out
    assert "unread device code" in text and "no device code" not in text
    result = in_process("compare", hip("gfx942"), hip("gfx942", options=["-fgpu-rdc"]), "--format", "json")
    assert result.delta("coverage", "MI300X")["verdict"] == "not_measured" and not result.json["hazards"]


@pytest.mark.parametrize("options", [(), ("--offload-compress",)])
def test_damage_is_refused_or_still_adds_up(hip, tmp_path, options):
    whole, chance, path = hip("gfx90a", "gfx942", options=options).read_bytes(), random.Random(7), tmp_path / "lib.so"
    starts = [match.start() for match in re.finditer(rb"CCOB|__CLANG_OFF|\x7fELF|AMDGPU|amdhsa.kernels", whole)]
    refused = 0
    for _ in range(300):
        damaged = bytearray(whole)
        for _ in range(chance.randint(1, 4)):
            place = (
                chance.choice(starts) + chance.randrange(200) if chance.random() < 0.7 else chance.randrange(len(whole))
            )
            damaged[place % len(whole)] = chance.choice([0, 255, chance.randrange(256)])
        path.write_bytes(damaged)
        try:
            assert sum(read_binary(path).parts.values()) == len(whole)
        except InputError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize(("claimed", "copies", "limit"), [(3 << 30, 1, "1 GiB"), (1 << 30, 20, "16 GiB")])
def test_a_huge_bundle_is_refused_by_its_header(tmp_path, claimed, copies, limit):
    packed = zstandard.compress(bytes(1000))
    (tmp_path / "a.co").write_bytes(
        (struct.pack("<4sHHII8x", b"CCOB", 2, 1, 24 + len(packed), claimed) + packed) * copies
    )
    result = in_process("inspect", tmp_path / "a.co")
    assert result.code == 2 and limit in result.err
