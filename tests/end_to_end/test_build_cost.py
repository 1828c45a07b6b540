"""Build time, its causes and its memory, with real compilers."""

import shutil

import pytest
from projects import KERNEL, in_process

TIGHT = '[gate]\nbuild_time = "5%"\nsize = "900%"\n'
SYSTEM = '[environment]\ntools = "system"\n'
MAKEFILE = """libwork.so: $(patsubst %.cpp,%.o,$(wildcard *.cpp))
\t$(CXX) -shared $^ -o $@
%.o: %.cpp
\t$(CXX) -O2 -fPIC -fconstexpr-ops-limit=1000000000 -MD -c $< -o $@
"""
NVCC = "nvcc {} -O3 -Xcompiler=-fPIC -shared -cudart=shared kernel.cu -o libwork.so"
DEEP = """template <int A, int B> struct Deep { static const int n = Deep<A - 1, B>::n + Deep<A, B - 1>::n % 7; };
template <int B> struct Deep<0, B> { static const int n = 1; };
template <int A> struct Deep<A, 0> { static const int n = 1; };
int deep() { return Deep<95, 95>::n; }
"""
UNROLLED = """__global__ void unrolled(float* x) {
#pragma unroll
  for (int i = 0; i < 80; ++i) x[i * threadIdx.x] = sinf(x[i]) / x[i + 1];
}
"""


def work(steps, name="value"):
    """A source whose compile time is in proportion to `steps`."""
    loop = f"for (int i = 0; i < {steps}; ++i) for (int j = 0; j < 1000; ++j) x = x * 3 + j;"
    return f"constexpr unsigned mix(unsigned x) {{ {loop} return x; }}\nconstexpr auto x = mix(1);\nint {name} = x;\n"


def made(project, files, rest):
    (project.path / "Makefile").write_text(MAKEFILE)
    project.write(files).recipe("make -j2", rest).commit()
    return project


def named(delta, kind):
    return [cause["name"] for cause in delta["causes"] if cause["kind"] == kind]


def test_a_tight_budget_tells_a_comment_from_a_fifth_more_work(project, backend):
    made(project, {"a.cpp": work(600)}, TIGHT)
    same = project.write({"a.cpp": work(600) + "// A comment.\n"})("gate", "--base", "main", backend=backend)
    delta = same.delta("build_time")
    assert (same.code, delta["verdict"]) == (0, "same") and delta["low"] < delta["high"], delta
    more = project.write({"a.cpp": work(750)})("gate", "--base", "main", backend=backend)
    assert (more.code, named(more.delta("build_time"), "file")) == (1, ["a.cpp"]), more.findings
    assert more.variants["default"]["build_time"] == more.delta("build_time")["head"]


def test_a_heavy_include_is_named_with_who_includes_it(project):
    files = {f"{name}.cpp": f'#include "common.h"\nint {name};\n' for name in "ab"}
    made(project, files | {"common.h": "#include <cstdio>\n"}, SYSTEM + TIGHT)
    result = project.write({"common.h": "#include <cstdio>\n#include <regex>\n"})("gate", "--base", "main")
    assert named(result.delta("build_time"), "header")[0] == "common.h > regex"
    assert "included by" in result.findings and "headers read" in result.findings


@pytest.mark.parametrize(("plant", "kind", "name"), [(DEEP, "template", "Deep"), (UNROLLED, "kernel", "unrolled")])
def test_a_planted_cause_in_device_code_is_ranked_first(project, plant, kind, name):
    project.write({"kernel.cu": KERNEL}).recipe(NVCC.format("-arch=sm_80"), SYSTEM + TIGHT).commit()
    causes = project.write({"kernel.cu": KERNEL + plant})("gate", "--base", "main").delta("build_time")["causes"]
    assert [(cause["kind"], cause["name"]) for cause in causes[:2]] == [("file", "kernel.cu"), (kind, name)]


def test_many_tiny_files_are_judged_without_our_own_time(project):
    made(project, {f"f{n}.cpp": work(1, f"v{n}") for n in range(31)}, SYSTEM)
    result = project.write({f"f{n}.cpp": work(90, f"v{n}") for n in range(31)})("gate", "--base", "main")
    delta = result.delta("build_time")
    assert result.code == 1 and delta["ratio"] > 2, delta


def test_a_comment_in_one_of_many_tiny_files_runs_one_compile(project):
    made(project, {f"f{n}.cpp": f"int v{n};" for n in range(60)}, SYSTEM)
    result = project.write({"f7.cpp": "int v7; // A comment."})("gate", "--base", "main", "--strict")
    assert (result.code, result.variants["default"]["compiles"]["ran"], result.err.count("Building")) == (0, 1, 2)


def test_threads_count_in_memory_and_in_the_jobs_that_fit(project):
    matrix = '[matrix]\narchs = { four = "7.5 8.0 8.6 9.0" }\n[matrix.flags]\none = {}\nfour = { nvcc = ["-t4"] }\n'
    project.write({"kernel.cu": KERNEL + UNROLLED}).recipe(NVCC.format("$CUDAFLAGS"), SYSTEM + matrix)
    result = project("run")
    memory = result.delta("build_memory")
    assert memory["verdict"] == "worse" and memory["ratio"] > 2
    assert "The baseline builds in" in result.findings and "the kernel unrolled" in result.findings

    def jobs(size):
        return in_process("jobs", project.out, "--memory", f"{size:.0f} B", "--cores", "4", "--format", "json")

    tight = jobs(1.5 * memory["base"])
    assert [(plan["jobs"], plan["threads"]) for plan in tight.variants.values()] == [(1, 1), (1, 1)]
    assert jobs(0.5 * memory["base"]).code == 1


def test_timing_again_writes_nothing_into_a_build_and_stores_no_secret(project, cache):
    rest = 'pass_env = ["TOKEN"]\n' + SYSTEM + TIGHT
    command = "$CXX -DT=$TOKEN -MD -MF a.d -fPIC -shared a.cpp -o libwork.so"
    project.write({"a.cpp": work(200)}).recipe(command, rest).commit()
    project.write({"a.cpp": work(200, "other")})
    first, second = (project("gate", "--base", "main", TOKEN="very_secret_word") for _ in range(2))
    assert first.delta("build_time")["samples"] and "Building" not in second.err
    replays = [path.read_text() for path in cache.root.glob("builds/*/tools/replays.json")]
    assert any("-DT=" in text for text in replays) and not any("very_secret_word" in text for text in replays)


def test_a_compiler_that_is_called_by_its_path_counts_in_memory(project):
    rest = SYSTEM + '[gate]\nbuild_memory = "30%"\nbuild_time = "90000%"\nsize = "90000%"\n'
    command = f"{shutil.which('g++')} -O2 -fPIC -c a.cpp && $CXX -shared a.o -o libwork.so"
    project.write({"a.cpp": "#include <vector>\nint a;"}).recipe(command, rest).commit()
    result = project.write({"a.cpp": '#include <regex>\nstd::regex a("b");'})("gate", "--base", "main")
    assert (result.code, result.delta("build_memory")["over_budget"]) == (1, True)
    assert in_process("jobs", project.out, "--memory", "100MB", "--cores", "2").code == 1


def test_more_work_for_a_compiler_that_is_called_by_its_path_does_not_pass(project):
    command = f"{shutil.which('g++')} -fconstexpr-ops-limit=1000000000 -fPIC -c a.cpp && $CXX -shared a.o -o libwork.so"
    project.write({"a.cpp": work(600)}).recipe(command, SYSTEM + TIGHT).commit()
    result = project.write({"a.cpp": work(850)})("gate", "--base", "main", "--strict")
    delta = result.delta("build_time")
    assert result.code in (1, 5) and delta["low"] < delta["ratio"] < delta["high"], delta
