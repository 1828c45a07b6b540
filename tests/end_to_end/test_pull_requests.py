"""What a gate leaves undone for a small change, and what it still catches."""

import json
import shutil

import pytest
from projects import LOAD, SUITE, WORK

SYSTEM = '[environment]\ntools = "system"\n'


def timing_processes(project):
    return list(project.out.glob("bench/**/*.json"))


def test_a_readme_or_a_comment_starts_no_timing_process(project, backend):
    project.host(suite=SUITE).write({"README.md": "# Work\n"}).commit()
    for change in ({"README.md": "# Work\nMore.\n"}, {"work.cpp": WORK + "// A comment.\n"}):
        result = project.write(change)("gate", "--base", "main", "--strict", backend=backend)
        runtime = result.delta("runtime")
        assert (result.code, runtime["verdict"], runtime["basis"], runtime["head"]) == (0, "same", "identical", None)
        assert (timing_processes(project), "Measuring" in result.err) == ([], False)
        assert "The suite was not run" in (project.out / "report.md").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new", "reads"),
    [
        ("rounds.py", "N = 1", "N = 6", "import rounds\nN = rounds.N"),
        ("rounds.json", "1", "6", "N = int(open('rounds.json').read())"),
        ("README.md", "1", "6", "N = int(open('README.md').read())"),
    ],
)
def test_a_file_that_the_suite_may_read_is_timed(project, name, old, new, reads):
    suite = f"{LOAD}\n{reads}\ndef test_spin(benchmark):\n    benchmark(lambda: [library.spin() for _ in range(N)])\n"
    project.host(suite=suite).write({name: old}).commit()
    result = project.write({name: new})("gate", "--base", "main")
    assert (result.code, result.delta("runtime")["verdict"]) == (1, "worse")
    assert timing_processes(project)


def test_a_bisection_times_only_the_commits_that_change_the_code(project):
    good = project.host(suite=SUITE).commit()
    for number in range(2):
        project.write({"README.md": f"Before, {number}"}).commit()
    guilty = project.write({"work.cpp": "#define ROUNDS 6\n" + WORK}).commit()
    for number in range(2):
        project.write({"README.md": f"After, {number}"}).commit()
    result = project("bisect", "--good", good, "--bad", "main", "--metric", "runtime")
    assert [culprit["commit"] for culprit in result.json["culprits"]] == [guilty]
    runtimes = [delta for pair in result.json["pairs"] for delta in pair["deltas"] if delta["metric"] == "runtime"]
    assert {delta["basis"] for delta in runtimes if delta["verdict"] == "same"} == {"identical"}


def heavy(name, steps):
    """A source whose compile time is in proportion to `steps`."""
    loop = f"for (int i = 0; i < {steps}; ++i) for (int j = 0; j < 1000; ++j) x = x * 3 + j;"
    function = f"constexpr unsigned mix(unsigned x) {{ {loop} return x; }}"
    return f"{function}\nconstexpr auto value = mix(1);\nint {name} = value;"


@pytest.mark.parametrize("slowness", [1, 2.5], ids=["quiet", "busy"])
def test_sixty_percent_more_build_time_fails_however_the_base_was_cached(project, tmp_path, monkeypatch, slowness):
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(tmp_path / "cache"))
    names = [f"file{number}" for number in range(8)]
    flags = "-fPIC -fconstexpr-ops-limit=1000000000"
    command = f"for file in *.cpp; do $CXX {flags} -c $file || exit; done; $CXX -shared *.o -o libwork.so"
    project.write({f"{name}.cpp": heavy(name, 300) for name in names}).recipe(command, SYSTEM).commit()
    assert project("gate", "--base", "main").code == 0
    cached_on_a_slower_machine(tmp_path / "cache", slowness)

    harmless = project.write({"file0.cpp": heavy("renamed", 300)})("gate", "--base", "main")
    assert (harmless.code, harmless.delta("build_time")["verdict"]) == (0, "same"), harmless.findings

    # Eight files of 300 steps, and one that grows by 1,800: 75% more steps, which is 60% more time or over.
    result = project.write({"file0.cpp": heavy("file0", 2100)})("gate", "--base", "main")
    assert (result.code, result.delta("build_time")["verdict"]) == (1, "worse"), result.findings
    assert result.err.count("Building") <= 2 and result.delta("build_time")["samples"] == 1


def cached_on_a_slower_machine(cache, slowness):
    """Leave only the store, as CI does, with the times that a machine so many times slower would have measured."""
    shutil.rmtree(cache / "buildmatrix-1/builds")
    for entry in cache.glob(f"*/compiles/{'?' * 64}/*"):
        summary, line, contents = entry.read_bytes().split(b"\n", 2)
        manifest = json.loads(line)
        manifest["cost"]["seconds"] *= slowness
        entry.write_bytes(b"\n".join([summary, json.dumps(manifest).encode(), contents]))
