"""Real builds of nvcc's on the stand-in for CUDA, in suites that do not use torch."""

import pytest
from projects import CUDA_COMMAND, LOAD

# The stand-in takes 10 ns for each block.
SOURCE = """
#ifndef BLOCKS
#define BLOCKS 500
#endif
__global__ void work(float* x) { x[BLOCKS] = 1; }
__global__ void illegal() {}
extern "C" {
void launch() { work<<<BLOCKS, 1>>>(nullptr); }
void launch_blocks(int blocks) { work<<<blocks, 1>>>(nullptr); }
void launch_too_wide() { work<<<1, 2048>>>(nullptr); }
void launch_illegal() { illegal<<<1, 1>>>(); }
void launch_and_wait() { launch(); cudaDeviceSynchronize(); }
void launch_on_the_second() { cudaSetDevice(1); launch_blocks(BLOCKS * 20); cudaSetDevice(0); }
void launch_aside() {
  static cudaStream_t stream;
  if (!stream) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  work<<<20000, 1, 0, stream>>>(nullptr);
}
void launch_on_a_side_stream(int blocks, bool forks, bool joins, bool waits, unsigned flags) {
  static cudaStream_t streams[2];
  static cudaEvent_t event;
  cudaStream_t& stream = streams[flags];
  if (!stream) cudaStreamCreateWithFlags(&stream, flags), cudaEventCreate(&event);
  if (forks) cudaEventRecord(event, nullptr), cudaStreamWaitEvent(stream, event);
  work<<<blocks, 1, 0, stream>>>(nullptr);
  if (joins) cudaEventRecord(event, stream), cudaStreamWaitEvent(nullptr, event);
  if (waits) cudaStreamSynchronize(stream); else launch();
}
void reset() { cudaDeviceReset(); }
const char* take_gigabytes(long count) { void* at; return cudaGetErrorString(cudaMalloc(&at, count << 30)); }
}
"""
HEAD = LOAD + "library.take_gigabytes.restype = ctypes.c_char_p\n"
LAUNCH = "def test_launch(benchmark): benchmark(library.launch)\n"
TAKE = """
def test_launch(benchmark):
    if (said := library.take_gigabytes(int(os.environ.get("GIGABYTES", 3)))) != b"no error":
        raise RuntimeError(said.decode())
    benchmark(library.launch)
"""
MICROSECOND = 1e-6


def cuda_project(project, machine, suite, bench="", rest="", archs="8.0"):
    project.write({"kernel.cu": SOURCE, "suite/test_gpu.py": HEAD + suite})
    tables = f'[matrix]\narchs = "{archs}"\n{rest}\n[bench]\nsuite = "suite"\n{bench}\n[gate]\nbuild_time = "900%"'
    return project.recipe(CUDA_COMMAND, machine.project_env + tables)


def slowed(project, blocks):
    project.commit()
    return project.write({"kernel.cu": f"#define BLOCKS {blocks}\n{SOURCE}"})


def by_name(result, variant=""):
    (tests,) = [each["tests"] for name, each in result.variants.items() if name.endswith(variant)]
    return {name.partition("::")[2]: test for name, test in tests.items()}


def test_a_slower_kernel_is_caught_behind_its_launch(project, gpu_machine):
    machine = gpu_machine()
    twin = "def test_twin(benchmark): benchmark(library.launch_blocks, 500)\n"
    cuda_project(project, machine, LAUNCH + twin, 'time_budget = "15 s"')
    result = slowed(project, 600)("gate", "--base", "main", **machine.env)
    slower = result.delta("device_time", "test_launch")
    assert (result.code, slower["verdict"]) == (1, "worse")
    assert (slower["base"], slower["head"]) == pytest.approx((5 * MICROSECOND, 6 * MICROSECOND), rel=0.01)
    assert result.delta("runtime", "test_launch")["base"] > 8 * MICROSECOND
    assert result.delta("device_time", "test_twin")["verdict"] == "same"
    assert "the kernel, not its launch" in result.findings


def test_each_kind_of_call_is_timed_as_it_is(project, gpu_machine):
    machine = gpu_machine(gpus=2, power_cap=True)
    suite = """
@pytest.mark.parametrize("blocks", [200, 600])
def test_short(benchmark, blocks): benchmark(library.launch_blocks, blocks)
def test_long(benchmark): benchmark(library.launch_blocks, 3_000_000)
def test_waits(benchmark): benchmark(library.launch_and_wait)
def test_aside(benchmark): benchmark(library.launch_aside)
def test_second(benchmark): benchmark(library.launch_on_the_second)
def test_host(benchmark): benchmark(abs, 1)
def test_too_wide(benchmark): benchmark(library.launch_too_wide)
def test_too_wide_in_a_plain_test(): library.launch_too_wide()
def test_illegal(): library.launch_illegal()
def test_after_them(benchmark): benchmark(library.launch)
"""
    result = cuda_project(project, machine, suite, 'clear_l2 = true\ntime_budget = "1 s"')("run", **machine.env)
    tests = by_name(result)
    for name, microseconds in {"short[200]": 2, "short[600]": 6, "second": 100, "after_them": 5}.items():
        assert tests[f"test_{name}"]["device_time"] == pytest.approx(microseconds * MICROSECOND, rel=0.1), name
    assert tests["test_second"]["runtime"] > 100 * MICROSECOND
    for name in ("test_waits", "test_aside", "test_host"):
        assert (tests[name]["status"], tests[name]["device_time"]) == ("ok", None)
    assert tests["test_aside"]["runtime"] > 200 * MICROSECOND
    assert tests["test_host"]["runtime"] < MICROSECOND
    assert "it waits for the GPU inside the call" in result.findings
    assert "invalid configuration" in tests["test_too_wide"]["reason"]
    assert "invalid configuration" in tests["test_too_wide_in_a_plain_test"]["reason"]
    assert "illegal memory access" in tests["test_illegal"]["reason"]
    assert "power cap" in result.findings
    assert result.json["variants"][0]["machine"]["gpu"]["name"] == "Stand-in 1", "CUDA's first GPU is nvidia-smi's last"


@pytest.mark.parametrize(
    ("settings", "suite"), [({"exclusive": True}, LAUNCH), ({}, TAKE)], ids=["exclusive", "memory"]
)
def test_processes_that_cannot_share_a_gpu_run_one_at_a_time(project, gpu_machine, settings, suite):
    machine = gpu_machine(**settings)
    cuda_project(project, machine, suite, 'time_budget = "30 s"')
    result = slowed(project, 50_000)("gate", "--base", "main", **machine.env)
    assert "one at a time" in result.err
    assert (result.code, by_name(result)["test_launch"]["status"]) == (1, "ok")
    assert result.delta("device_time")["ratio"] == pytest.approx(100, rel=0.02)


def test_a_variant_that_runs_out_of_memory_alone_is_blamed(project, gpu_machine):
    machine = gpu_machine(mig=True)
    flags = '[matrix.flags]\nfits = {}\ngreedy = { env = { GIGABYTES = "5" } }'
    result = cuda_project(project, machine, TAKE, 'time_budget = "1 s"', flags)("run", **machine.env)
    assert [by_name(result, name)["test_launch"]["status"] for name in ("fits", "greedy")] == ["ok", "oom"]
    assert result.json["variants"][0]["machine"]["gpu"]["uuid"].startswith("MIG-bbbbbbbb")


@pytest.mark.parametrize(
    ("settings", "archs", "reason"),
    [({"arch": 90}, "8.0", "no code for this GPU"), ({"arch": 90, "ptx": 88}, "8.0+PTX", "CUDA refuses")],
)
def test_a_launch_that_cannot_work_here_is_not_timed(project, gpu_machine, settings, archs, reason):
    machine = gpu_machine(**settings)
    suite = LAUNCH + "def test_plain(): library.launch(); assert False\n"
    result = cuda_project(project, machine, suite, archs=archs)("run", **machine.env)
    for test in by_name(result).values():
        assert (test["status"], test["runtime"]) == ("skipped", None)
        assert reason in test["reason"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"cuda": 12080}, "the driver is for CUDA 12.8"), ({"arch": 75}, "Add 7.5 to matrix.archs")],
)
def test_a_required_gpu_that_cannot_be_used_stops_the_run_before_any_build(project, gpu_machine, settings, reason):
    machine = gpu_machine(**settings)
    result = cuda_project(project, machine, LAUNCH, "require_gpu = true")("run", **machine.env)
    assert (result.code, "Building" in result.err) == (4, False)
    assert reason in " ".join(result.err.split())


def test_work_on_a_side_stream_is_timed_only_if_it_waits_for_the_hold(project, gpu_machine):
    machine = gpu_machine()
    calls = {"forked": (2500, 1, 1, 0, 1), "blocking": (2500, 0, 0, 0, 0), "joined_25": (2500, 0, 1, 0, 1),
             "joined_55": (5500, 0, 1, 0, 1), "unjoined": (100_000, 0, 0, 0, 1)}  # fmt: skip
    # The unjoined one comes first, so that it has the first hold of the process.
    suite = "".join(
        f"def test_{name}(benchmark): benchmark(library.launch_on_a_side_stream, *{arguments})\n"
        for name, arguments in reversed(calls.items())
    )
    result = cuda_project(project, machine, suite, 'time_budget = "1 s"')("run", **machine.env)
    times = {name.removeprefix("test_"): test["device_time"] for name, test in by_name(result).items()}
    right = pytest.approx(30 * MICROSECOND, rel=0.1)
    assert times == {"forked": right, "blocking": right, "joined_25": None, "joined_55": None, "unjoined": None}
    assert "fork and join" in result.findings


def test_a_call_that_waits_for_its_own_stream_keeps_the_cleared_cache_and_the_watch(project, gpu_machine):
    machine = gpu_machine(power_cap=True)
    suite = "def test_own(benchmark): benchmark(library.launch_on_a_side_stream, 5000, 0, 0, 1, 1)"
    result = cuda_project(project, machine, suite, 'clear_l2 = true\ntime_budget = "1 s"')("run", **machine.env)
    assert machine.log.read_text().count("clear") > 50
    assert "power cap" in result.findings


def test_a_reset_of_the_device_harms_no_test(project, gpu_machine):
    machine = gpu_machine()
    suite = f"""{LAUNCH}
def test_reset(): library.reset()
def test_next(benchmark): benchmark(library.launch)
def test_reset_first(benchmark): library.reset(); library.launch(); benchmark(library.launch)
def test_reset_last(benchmark): benchmark(library.launch); library.reset()
"""
    result = cuda_project(project, machine, suite, 'clear_l2 = true\ntime_budget = "1 s"')("run", **machine.env)
    tests = by_name(result)
    assert [test["status"] for test in tests.values()] == ["ok"] * 5, tests
    assert tests["test_reset_first"]["device_time"] == pytest.approx(5 * MICROSECOND, rel=0.1)
