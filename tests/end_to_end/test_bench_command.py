"""A project's own benchmark script in place of a suite."""

import pytest

SCRIPT = """
import ctypes, json, os
library = ctypes.CDLL(os.path.abspath("libwork.so"))
if order := os.environ.get("ORDER"):
    print(library.rounds(), file=open(order, "a"))
seconds = {"spin": library.rounds() * 1e-3, "ns::steady": 1e-3} | ({"extra": 1e-3} if library.rounds() == 1 else {})
json.dump(seconds, open(os.environ["BUILDMATRIX_RESULTS"], "w"))
"""
WORK = 'extern "C" int rounds() { return ROUNDS; }'


def with_command(project, command, keys=""):
    project.host(f"{keys}\n[bench]\ncommand = '{command}'\ntimeout = 2")
    return project.write({"bench.py": SCRIPT, "work.cpp": WORK.replace("ROUNDS", "1")})


def test_the_bases_script_runs_on_each_side_in_turn(project, backend, tmp_path):
    order = tmp_path / "order"
    with_command(project, "python3 bench.py", f'env = {{ ORDER = "{order}" }}' if backend == "local" else "").commit()
    project.write({"work.cpp": WORK.replace("ROUNDS", "3"), "bench.py": SCRIPT.replace("library.rounds() * ", "")})
    result = project("gate", "--base", "main", backend=backend)
    verdicts = {name: result.delta("runtime", name)["verdict"] for name in ("spin", "steady", "extra")}
    assert (result.code, verdicts) == (1, {"spin": "worse", "steady": "same", "extra": "missing"})
    assert result.delta("runtime", "spin")["ratio"] == pytest.approx(3)
    if backend == "local":
        assert "".join(order.read_text().split())[:8] in ("13311331", "31133113")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("python3 bench.py; echo lost; exit 2", "exit code 2: lost"),
        ("true", "wrote no file at $BUILDMATRIX_RESULTS"),
        ("echo {} > $BUILDMATRIX_RESULTS", "no results"),
        ("sleep 60", "time limit"),
    ],
)
def test_a_command_without_results_fails_its_variant(project, command, reason):
    result = with_command(project, command)("run")
    assert result.code == 3
    assert reason in result.variants["default"]["reason"]


def test_each_python_of_the_matrix_runs_the_command(project):
    project.host('[matrix]\npython = ["3.11", "3.13"]\n[bench]\ncommand = "python3 bench.py"')
    write = "json.dump({'minor': sys.version_info.minor}, open(os.environ['BUILDMATRIX_RESULTS'], 'w'))"
    result = project.write({"bench.py": f"import json, os, sys\n{write}"})("run")
    assert result.delta("runtime")["ratio"] == pytest.approx(13 / 11)
    assert "with Python version 3.13" in result.findings
