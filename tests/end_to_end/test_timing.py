"""A suite means under the gate what it means under plain pytest-benchmark."""

from projects import LOAD, WORK

from buildmatrix.results.folder import RunFolder

SUITE = (
    LOAD
    + """
import itertools
IS_HEAD = hasattr(library, "head")

def spin(times):
    for _ in range(times):
        library.spin()

def test_sort_once(benchmark):
    data = [3, 1, 2]
    def sort():
        if data != sorted(data):
            spin(1000 if IS_HEAD else 100)
        data.sort()
    benchmark.pedantic(sort, rounds=1, iterations=1)

def test_increment(benchmark):
    data = [0]
    def increment(values):
        values[0] += 1
        spin(200)
    benchmark.pedantic(increment, (data,), rounds=6, warmup_rounds=1)
    assert (data, benchmark.stats["rounds"]) == ([7], 6)

@pytest.mark.benchmark(disable_gc=True)
def test_every_fourth(benchmark):
    numbers = itertools.count()
    @benchmark
    def result():
        spin(100 if IS_HEAD and next(numbers) % 4 == 0 else 5)
        return 42
    assert result == 42 and benchmark.enabled and benchmark.stats.stats.mean > 0
"""
)
SWITCH_OFF = "def pytest_configure(config): config.option.benchmark_skip = config.option.benchmark_disable = True"


def test_calls_are_made_as_the_test_says_and_the_mean_is_compared(project):
    project.host(suite=SUITE).write({"suite/conftest.py": SWITCH_OFF})
    with (project.path / "buildmatrix.toml").open("a") as recipe:
        recipe.write("time_budget = 4\n")
    base = project.commit()
    result = project.write({"work.cpp": WORK + 'extern "C" void head() {}'})("gate", "--base", base)
    assert 5 < result.delta("runtime", "sort_once")["ratio"] < 20
    assert 3 < result.delta("runtime", "every_fourth")["ratio"] < 11
    assert 0.5 < result.delta("runtime", "increment")["ratio"] < 2


SMALL_TORCH = """
import os, types
imported_by = os.getpid()
cuda = types.SimpleNamespace(is_initialized=lambda: False)
manual_seed = zeros = int
"""
TELLING_SUITE = (
    "import torch"
    + LOAD
    + """
def test_spin(benchmark):
    benchmark.extra_info.update(parent=torch.imported_by, pid=os.getpid(), is_head=int(hasattr(library, "head")))
    benchmark(library.spin)
"""
)


def test_both_sides_are_forks_of_one_parent_and_each_runs_its_own_build(project, backend):
    packaging = '[project]\nname = "small"\nversion = "1"\n[tool.setuptools]\npackages = ["torch", "torch.utils"]'
    project.write({"small/torch/__init__.py": SMALL_TORCH, "small/pyproject.toml": packaging})
    project.write({"small/torch/testing.py": "assert_close = max", "small/torch/utils/cpp_extension.py": ""})
    base = project.host('[environment]\npip = ["./small"]', suite=TELLING_SUITE).commit()
    slower = "#define ROUNDS 3\n" + WORK + 'extern "C" void head() {}'
    result = project.write({"work.cpp": slower})("gate", "--base", base, backend=backend)
    assert 2.5 < result.delta("runtime")["ratio"] < 3.5
    later = [process for process in RunFolder(project.out).read().processes if process.block > 1]
    told = [(process.variant, cell.extra_info) for process in later for cell in process.cells.values()]
    assert all(facts["is_head"] == (not key.startswith("base/")) for key, facts in told)
    assert len({facts["parent"] for _, facts in told}) == 1 < len(told)
