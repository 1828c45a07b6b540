import pytest
from projects import SUITE, WORK


def table(kilobytes):
    return {"table.h": f"char table[{kilobytes}000] = {{1}};\n"}


@pytest.fixture
def history(project):
    return project.host().write(table(1) | {"work.cpp": '#include "table.h"\n' + WORK})


def test_two_culprits_among_64_commits_with_broken_ones_in_at_most_20_builds(history):
    commits = []
    for number in range(65):
        files = (
            {"table.h": "#error broken"}
            if number in (15, 16, 32, 47)
            else table(10 + 50 * (number >= 21) + 90 * (number >= 52))
        )
        commits.append(history.write(files | {"n.txt": str(number)}).commit(f"Step {number}"))
    arguments = ["bisect", "--good", commits[0], "--bad", "main", "--metric", "size"]
    result = history(*arguments)
    assert [culprit["commit"] for culprit in result.json["culprits"]] == [commits[21], commits[52]]
    assert result.json["builds"] == result.err.count("Building") <= 20
    assert commits[32] in result.json["skipped"]
    assert "Step 21" in (history.out / "report.md").read_text()
    assert history.git("status", "--porcelain") == ""
    assert history(*arguments, out=history.out).json["builds"] == 0


def test_a_culprit_inside_a_merged_branch_and_one_hidden_by_a_broken_commit(history):
    good = history.commit()
    history.git("checkout", "--quiet", "-b", "side")
    history.write({"a": ""}).commit()
    guilty = history.write(table(50)).commit()
    history.write({"b": ""}).commit()
    history.git("checkout", "--quiet", "main")
    history.write({"c": ""}).commit()
    history.git("merge", "--quiet", "--no-ff", "--message", "Merge", "side")
    hidden = [history.write({"table.h": "#error"}).commit(), history.write(table(200)).commit()]
    first, second = history("bisect", "--good", good, "--bad", "HEAD", "--metric", "size").json["culprits"]
    assert first["commit"] == guilty
    assert (second["commit"], [commit["hash"] for commit in second["candidates"]]) == (None, hidden)
    assert history("bisect", "--good", "HEAD", "--bad", good).code == 2


def test_a_benchmark_that_wanders_blames_nobody_while_one_that_slows_is_traced(project, tmp_path):
    # Whichever commit it is, each process gets the next reading.
    suite = f"""
import time, pathlib
def test_latency(benchmark):
    with open({str(tmp_path / "count")!r}, "a") as count:
        count.write("x")
        reading = [51.7, 59.2, 49.1, 49.3, 57.7][count.tell() % 5]
    benchmark(time.sleep, reading / 10000)
"""
    project.host(suite=SUITE + suite)
    with (project.path / "buildmatrix.toml").open("a") as recipe:
        recipe.write("time_budget = 30\n")
    good = project.commit()
    guilty = project.write({"work.cpp": "#define ROUNDS 4\n" + WORK}).commit()
    project.write({"n": ""}).commit()
    result = project("bisect", "--good", good, "--bad", "HEAD", "--metric", "runtime")
    (culprit,) = result.json["culprits"]
    assert (culprit["commit"], [delta["name"] for delta in culprit["deltas"]]) == (guilty, ["test_work.py::test_spin"])
    ends = {delta["name"]: delta for delta in result.json["pairs"][0]["deltas"] if delta["metric"] == "runtime"}
    assert ends["test_work.py::test_latency"]["samples"] >= 10
    assert [pair["folder"].split("_")[0] for pair in result.json["pairs"]] == [
        f"steps/{s}" for s in ("ends", "step", "step", "confirm")
    ]
    assert "`spin` gained" in (project.out / "report.md").read_text()


@pytest.mark.parametrize("guilty", [["F"], ["B", "G"]])
def test_the_guilty_flags_among_eight(project, guilty):
    flags = " ".join(f"-D{letter}" for letter in "ABCDEFGH")
    source = f"#if {' && '.join(f'defined({letter})' for letter in guilty)}\nchar table[99999] = {{1}};\n#endif\n"
    project.host(f'[matrix.flags]\nplain = {{}}\nmany = {{ cxx = "{flags}" }}').write({"work.cpp": source + WORK})
    culprits = project("bisect", "--variant", "many", "--metric", "size").json["culprits"]
    assert [culprit["setting"] for culprit in culprits] == [f"-D{letter}" for letter in guilty]


def test_a_standard_library_is_blamed_without_the_compiler_that_it_needs(project):
    project.host('[matrix]\ncompiler = ["gcc@12", "clang@20"]\nstdlib = ["libstdc++", "libc++"]')
    project.write({"work.cpp": "#include <cstddef>\n#ifdef _LIBCPP_VERSION\nchar table[999999] = {1};\n#endif\n"})
    (culprit,) = project("bisect", "--variant", "clang@20-libc++", "--metric", "size").json["culprits"]
    assert (culprit["setting"], culprit["requires"]) == ("stdlib=libc++", ["compiler=clang@20"])
