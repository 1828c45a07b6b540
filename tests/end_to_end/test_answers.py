"""A real flag changes what a call returns."""

from projects import HOST_COMMAND, LOAD

WORK = 'extern "C" double third(double x) { return x / 3; }'
SUITE = """
import random
library.third.restype, library.third.argtypes = ctypes.c_double, [ctypes.c_double]
def test_thirds(benchmark):
    inputs = [random.random() for _ in range(100)]
    benchmark(lambda: [library.third(x) for x in inputs])
def test_seeded(benchmark): benchmark(abs, random.random())
def test_varies(benchmark): benchmark(os.getpid)
def test_conditions():
    assert os.environ["NCCL_DEBUG"] == os.environ["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "50"
    assert os.system("echo 'int x;' | gcc -xc -c - -o /dev/null") == 0, "Triton and torch.compile need a compiler"
    os.mkdir(os.environ["TRITON_CACHE_DIR"])  # which no earlier process has made
"""


def test_fast_math_is_seen_and_what_varies_by_itself_is_not_blamed_on_it(project, backend):
    flags = '[matrix.flags]\nplain = {}\nfast = { cxx = ["-freciprocal-math"] }\n'
    rest = flags + '[bench]\nsuite = "suite"\ntime_budget = "4 s"'
    project.write({"work.cpp": WORK, "suite/test_work.py": LOAD + SUITE}).recipe(HOST_COMMAND, rest)
    result = project("run", backend=backend, NCCL_DEBUG="50", CUDA_MPS_ACTIVE_THREAD_PERCENTAGE="50")
    assert result.code == 0, result.findings
    verdicts = [result.delta("answer", name)["verdict"] for name in ("thirds", "seeded", "varies")]
    assert verdicts == ["changed", "same", "inconclusive"]
    assert 0 < result.delta("answer", "thirds")["difference"]["relative"] < 1e-15
    assert "varies from run to run in one build" in result.findings
