"""A suite means under the gate what it means under plain pytest-benchmark."""

from projects import LOAD, WORK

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
