"""Harm in kernels, on real builds. Each kind has a twin that changes the code and raises nothing."""

import re
import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from projects import CUDA_COMMAND, KERNEL, in_process

from buildmatrix.binary.files import read_binary
from buildmatrix.binary.nvidia import occupancy
from buildmatrix.matrix.archs import gencode_flags, parse_archs

GUARDED = """
__global__ void fast(float* x) {
#if __CUDA_ARCH__ >= FIRST
  x[threadIdx.x] *= 2;
#else
  OTHERWISE;
#endif
}
__global__ void plain(float* x) { x[0] = 1; }
"""
# Every value stays live across the loop, so it takes a register or a place on the stack.
MIX = """
__global__ void BOUNDS mix(float* x, int rounds) {
  float v[LIVE];
#pragma unroll
  for (int i = 0; i < LIVE; ++i) v[i] = x[threadIdx.x + i * 1024];
#pragma unroll 1
  for (int r = 0; r < rounds; ++r) {
#pragma unroll
    for (int i = 0; i < LIVE; ++i) v[i] = v[i] * v[(i + 1) % LIVE] + 1;
  }
#pragma unroll
  for (int i = 0; i < LIVE; ++i) x[threadIdx.x + i * 1024] = v[i];
}
"""
TELLING = """
#include <cuda_pipeline.h>
#include <mma.h>
using namespace nvcuda::wmma;
template <class In, class Out, int M, int K> __device__ void multiply(In* a, Out* c) {
  fragment<matrix_a, M, M, K, In, row_major> left; fragment<matrix_b, M, M, K, In, col_major> right;
  fragment<accumulator, M, M, K, Out> sum;
  fill_fragment(sum, 0); load_matrix_sync(left, a, 16); load_matrix_sync(right, a, 16);
  mma_sync(sum, left, right, sum); store_matrix_sync(c, sum, 16, mem_row_major);
}
extern "C" {
#ifdef PLAIN
__global__ void scale(float* x) { x[0] *= 0.1; }
__global__ void copy(float* x) { for (int i = 0; i < 4; ++i) x[i + 4] = x[i]; }
__global__ void halves(half* a, float* c) { c[0] = a[0]; }
__global__ void stage(float* x) { __shared__ float s[32]; s[threadIdx.x] = x[0]; __syncthreads(); x[1] = s[1]; }
#else
__global__ void scale(float* x) { x[0] *= 0.1f; }
__global__ void copy(float* x) { ((float4*)x)[1] = ((float4*)x)[0]; }
__global__ void halves(half* a, float* c) { multiply<half, float, 16, 16>(a, c); }
__global__ void stage(float* x) {
  __shared__ float s[32];
  __pipeline_memcpy_async(s + threadIdx.x, x, 4); __pipeline_commit(); __pipeline_wait_prior(0); x[1] = s[1];
}
#endif
__global__ void bytes(signed char* a, int* c) { multiply<signed char, int, 16, 16>(a, c); }
__global__ void indexed(int* x) { int v[64]; for (int i = 0; i < 64; ++i) v[x[i]] = i; x[0] = v[x[64]]; }
__global__ void doubles(double* a) {
#if __CUDA_ARCH__ >= 800
  multiply<double, double, 8, 4>(a, a);
#endif
}
}
"""


@pytest.fixture
def build(nvcc, tmp_path):
    def make(source, archs="8.0", *options, output="lib.so", **macros):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        return nvcc(folder, {"k.cu": defines + source}, *gencode_flags(parse_archs(archs)), *options, output=output)

    return make


def compared(old, new, *options, gpus="A100"):
    return in_process("compare", old, new, "--threshold", "9000%", "--gpus", gpus, "--format", "json", *options)


def kinds(result):
    return [hazard["kind"] for hazard in result.json["hazards"]]


def inspected(file, *options):
    return in_process("inspect", file, "--format", "json", *options).json


def test_a_kernel_that_became_a_stub_fails_and_one_that_always_was_does_not(build):
    base = build(GUARDED, "7.5;8.0", FIRST=800, OTHERWISE="")
    through_ptx = build(GUARDED, "7.5+PTX", FIRST=800, OTHERWISE="")
    gives_up = build(f"#include <cstdio>\n{GUARDED}", "7.5;8.0", FIRST=8000, OTHERWISE='printf("no"); __trap()')
    for head in (through_ptx, gives_up):
        result = compared(base, head, gpus="T4,A100")
        (stub,) = [hazard for hazard in result.json["hazards"] if hazard["kind"] == "stub"]
        assert (result.code, stub["fails"], stub["gpu"], stub["kernels"]) == (1, True, "A100", ["fast(float*)"])
        assert "fast no longer does any work on A100" in result.json["findings"][0]
        assert "is the same" not in result.findings
        assert compared(base, head, "--accept", "stub", gpus="T4,A100").code == 0
    twin = compared(base, build(GUARDED, "7.5;8.0+PTX", FIRST=800, OTHERWISE="return"), gpus="T4,A100,H100")
    assert (twin.code, kinds(twin)) == (0, [])


def test_ptx_that_only_returns_is_no_cover(build):
    file = build(GUARDED, "8.0+PTX;9.0a", FIRST=900, OTHERWISE="")
    found = inspected(file, "--gpus", "A100,H100,B200")
    assert found["coverage"] == {"A100": "native", "H100": "native", "B200": "partial"}
    assert found["uncovered_kernels"] == {"B200": ["fast(float*)"]}


@pytest.mark.parametrize("options", [(), ("-rdc=true",), ("-G",)])
def test_work_is_told_from_giving_up(build, options):
    source = """
    #include <cassert>
    #include <cstdio>
    __device__ __noinline__ void helper(float* x) { *x = 1; }
    extern "C" {
    __global__ void stub_empty(float*) {}
    __global__ void stub_traps() { printf("not built for this GPU"); __trap(); }
    __global__ void calls(float* x) { helper(x); }
    __global__ void waits(long cycles) { for (long start = clock64(); clock64() - start < cycles;) {} }
    __global__ void checks(int* x) { assert(*x); }
    __global__ void fetches(int* x) { asm volatile("prefetch.global.L2 [%0];" :: "l"(x)); }
    __global__ void points(void (*f)()) { f(); }
    __global__ void counts(int* x) { atomicAdd(x, 1); }
    }
    """
    for target, code in read_binary(build(source, "8.0;12.0+PTX", *options)).targets.items():
        stubs = {name for name, kernel in code.kernels.items() if kernel.is_stub}
        assert stubs <= {"stub_empty", "stub_traps"}, target
        assert len(stubs) == 2 or options == ("-G",), target


def test_registers_limit_a_launch_unless_its_bounds_do(build):
    base = build(MIX, LIVE=8, BOUNDS="")
    result = compared(base, build(MIX, LIVE=80, BOUNDS=""))
    assert (result.code, kinds(result)) == (0, ["launch_limit", "occupancy"])
    assert re.match(r"mix can no longer launch 1,024 threads on A100: \d+ → \d+ registers", result.json["findings"][0])
    assert kinds(compared(base, build(MIX, LIVE=80, BOUNDS="__launch_bounds__(256)"))) == ["occupancy"]
    assert kinds(compared(base, build(MIX, LIVE=10, BOUNDS=""))) == []


def test_shared_memory_counts_as_its_source_declares_it(build):
    source = "__global__ void k(char* x) { __shared__ char s[BYTES]; s[x[0]] = 1; __syncthreads(); x[1] = s[x[2]]; }"
    # Eight blocks of 27.5 KiB, with 1 KiB reserved for each, just fill an H100's 228.
    small, full, over = (build(source, "9.0", BYTES=size) for size in (1024, 28160, 28161))
    assert [kinds(compared(small, head, gpus="H100")) for head in (full, over)] == [[], ["occupancy"]]


def test_spills_are_a_ratchet_that_a_recipe_can_fail_on(project):
    def commit(cap, live=80):
        command = CUDA_COMMAND.replace("-shared kernel", f"-maxrregcount={cap} -shared kernel")
        gate = '[gate]\nfail_on = ["spill"]\ngpus = ["A100"]\nsize = "900%"\nbuild_time = "900%"'
        project.write({"kernel.cu": f"#define LIVE {live}\n#define BOUNDS\n{MIX}"})
        return project.recipe(command, f'[matrix]\narchs = "8.0"\n{gate}').commit()

    roomy, capped = commit(255), commit(32)
    result = project("gate", "--base", roomy)
    assert (result.code, kinds(result)) == (1, ["spill"])
    assert re.search(r"mix spills .* 0 → \d+ bytes of stack.*gained -maxrregcount=32", result.json["findings"][0])
    commit(32, live=70)
    result = project("gate", "--base", capped)
    assert (result.json["verdict"], kinds(result)) == ("pass", [])


def test_instructions_that_are_lost_or_gained_are_named(build):
    good, plain = build(TELLING), build(TELLING, PLAIN="")
    (hazard,) = compared(good, plain).json["hazards"]
    assert (hazard["kind"], hazard["fails"]) == ("instructions", False)
    assert [name.partition("(")[0] for name in hazard["kernels"]] == ["halves", "scale", "stage", "copy"]
    assert "lost all tensor-core instructions" in hazard["message"]
    assert "instructions" not in kinds(compared(plain, good))


def test_instructions_are_counted_as_nvdisasm_lists_them(build):
    nvdisasm = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/bin/nvdisasm"))
    patterns = {
        "fp64": r"D(ADD|MUL|FMA|SETP)\b",
        "tensor_core": r"\w+MMA\b",
        "async_copy": r"LDGSTS",
        "vector_load": r"LDG?\.\S*(128|256)",
        "vector_store": r"STG?\.\S*(128|256)",
        "local_memory": r"(LD|ST)L\b",
    }
    seen = Counter()
    for number in (75, 80, 90, 100, 120):
        source = TELLING + "__global__ void twice(double* x) { x[0] = x[0] > 1 ? x[0] * x[1] : x[2] + 1; }"
        cubin = build(source, f"sm_{number}", "-cubin", output="k.cubin")
        words = re.findall(r"\*/\s+(?:@\S+\s+)?(\S+)", subprocess.check_output([nvdisasm, "-c", cubin], text=True))
        counts = [kernel.instructions for kernel in read_binary(cubin).targets[f"sm_{number}"].kernels.values()]
        for kind, pattern in patterns.items():
            listed = sum(1 for word in words if re.match(pattern, word))
            assert sum(getattr(count, kind) for count in counts) == listed, (number, kind)
            seen[kind] += listed
    assert all(seen.values())


def test_debug_flags_are_named_from_the_file_alone(build):
    plain, lines = build(KERNEL, "8.0+PTX"), build(KERNEL, "8.0+PTX", "-lineinfo")
    assert kinds(compared(plain, build(KERNEL, "8.0+PTX", "-G")))[0] == "device_debug"
    assert kinds(compared(plain, lines)) == ["line_info"]
    assert kinds(compared(plain, build(KERNEL, "8.0+PTX", "-g"))) == []
    before, after = inspected(plain), inspected(lines)
    assert "line_info" in [hazard["kind"] for hazard in after["hazards"]]
    assert after["parts"]["device code sm_80"] == pytest.approx(before["parts"]["device code sm_80"], rel=0.03)


def test_relocatable_ptx_is_cover_and_lto_ir_is_not(project, build):
    project.write({"kernel.cu": KERNEL}).recipe(f"{CUDA_COMMAND} -rdc=true", '[matrix]\narchs = "8.0+PTX"')
    assert project("run").code == 0
    found = inspected(build(KERNEL, "8.0+PTX", "-rdc=true"), "--gpus", "H100")
    assert found["coverage"] == {"H100": "jit"}
    assert {"device code for linking sm_80", "device code for linking compute_80"} <= found["parts"].keys()

    lto = build(KERNEL, "sm_75", "-rdc=true", "-gencode=arch=compute_80,code=lto_80", output="k.o")
    found = inspected(lto, "--gpus", "A100")
    assert (found["coverage"], "sm_80 it has only LTO-IR" in found["notes"][0]) == ({"A100": "none"}, True)


def test_a_higher_minimum_driver_is_given_with_its_version(toolkit, tmp_path):
    def build(name, *options):
        return toolkit("12.8")(tmp_path / name, {"k.cu": KERNEL}, *options)

    both = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]
    base = build("base", *both)
    heads = {"550": build("small", *both, "--compress-mode=size"), "570": build("ptx", "-arch=sm_80")}
    for driver, head in heads.items():
        (hazard,) = compared(base, head, gpus="H100").json["hazards"]
        assert hazard["kind"] == "driver"
        assert f"needs driver {driver}" in hazard["message"]
    assert kinds(compared(base, heads["570"], gpus="A100")) == []


def test_instances_of_a_template_are_told_apart(build):
    source = """
    template <int Tile, class Policy> struct AVeryLongNameOfAConfiguration {};
    struct AnotherLongNameThatEveryInstanceShares {};
    template <class Config> __global__ void device_kernel(Config, int* x) { *x = 1; }
    template <int N> void all() {
      device_kernel<<<1, 1>>>(AVeryLongNameOfAConfiguration<N, AnotherLongNameThatEveryInstanceShares>{}, nullptr);
      if constexpr (N > 1) all<N - 1>();
    }
    template void all<20>();
    """
    table = in_process("inspect", build(source), "--kernels", "--format", "markdown").out
    assert sorted(map(int, re.findall(r"device_kernel<…(\d+)…>", table))) == list(range(1, 21))


CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
  int capability, threads;
  while (scanf("%d %d %zu %d %d %d %zu %d", &capability, &gpu.maxThreadsPerMultiprocessor,
               &gpu.sharedMemPerMultiprocessor, &gpu.regsPerMultiprocessor, &gpu.regsPerBlock, &kernel.numRegs,
               &kernel.sharedSizeBytes, &threads) == 8) {
    gpu.computeMajor = capability / 10; gpu.computeMinor = capability % 10;
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.warpSize = 32; gpu.numSms = 1;
    gpu.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
    gpu.sharedMemPerBlock = 48 << 10;
    gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
    kernel.numBlockBarriers = 1;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, 0)) return 1;
    printf("%d\\n", result.activeBlocksPerMultiprocessor * ((threads + 31) / 32));
  }
}
"""


def test_occupancy_equals_nvidias_calculator(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path, "nvidia-cuda-runtime==13.5.*"]
    subprocess.run(pip, check=True)
    include = tmp_path / "nvidia/cu13/include"
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["g++", f"-I{include}", "main.cpp"], cwd=tmp_path, check=True)
    sizes = (32, 100, 256, 640, 672, 800, 1024)
    grid = list(product(occupancy.MULTIPROCESSORS.items(), range(8, 256, 3), (0, 100, 5000, 20_000, 48 << 10), sizes))
    lines = "".join(
        f"{capability} {unit.warps * 32} {unit.shared_kib << 10} {unit.registers} {unit.registers_per_block} "
        f"{registers} {shared} {threads}\n"
        for (capability, unit), registers, shared, threads in grid
    )
    answers = subprocess.check_output([tmp_path / "a.out"], input=lines, text=True).split()
    for ((capability, _), registers, shared, threads), warps in zip(grid, map(int, answers), strict=True):
        demand = occupancy.Demand(registers, shared)
        assert occupancy.resident_warps(demand, capability, threads) == warps, (capability, demand, threads)
        assert (threads <= occupancy.largest_block(demand, capability)) == bool(warps)
