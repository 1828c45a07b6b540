"""Changes that only watching, or a set of faults, gets right; and nights that must not lose a signal."""

import os
import random
import subprocess

import pytest
from projects import HOST_COMMAND, LOAD, SUITE, WORK, in_process

from buildmatrix.report.history import page

WIDE = '[gate]\nbuild_time = "900%"\nruntime = "50%"\n'
SLOW = "#define ROUNDS 5\n" + WORK


def gate(project, *options, **env):
    return project("gate", "--base", "main", *options, **env)


def test_a_header_that_the_suite_compiles_as_it_runs_is_timed(project):
    suite = """
    import ctypes, subprocess
    def test_jit(benchmark, tmp_path):
        subprocess.run(["g" + "++", "-O2", "-shared", "-fPIC", "jit" + ".cc", "-o", tmp_path / "jit.so"], check=True)
        benchmark(ctypes.CDLL(tmp_path / "jit.so").spin)
    """
    project.host(WIDE, suite=suite).write({"rounds.h": "#define TIMES 1\n", "work.cpp": '#include "rounds.h"\n' + WORK})
    project.write({"jit.cc": '#include "rounds.h"\n#define ROUNDS TIMES\n' + WORK}).commit()
    result = gate(project.write({"rounds.h": "#define TIMES 10\n"}))
    assert (result.code, result.delta("runtime")["over_budget"]) == (1, True)


def test_a_picture_that_is_read_through_a_link_is_timed_and_a_readme_is_not(project, backend):
    suite = """
    import hashlib, pytest
    def test_hash(benchmark):
        benchmark(lambda data=open("input", "rb").read(): hashlib.md5(data) and None)
    def test_kernel(benchmark):
        pytest.skip("needs a GPU")
    """
    project.host(WIDE, suite=suite).write({"docs/sample.png": "x" * 50_000, "README.md": "Work"})
    (project.path / "input").symlink_to("docs/sample.png")
    project.commit()
    readme = gate(project.write({"README.md": "More work"}), "--strict", backend=backend)
    assert (readme.code, readme.delta("runtime", "test_kernel")["basis"]) == (0, "identical"), readme.err
    assert "Watching" not in gate(project.write({"README.md": "Less work"}), backend=backend).err
    picture = gate(project.write({"docs/sample.png": "x" * 1_000_000}), backend=backend)
    assert (picture.code, picture.delta("runtime", "test_hash")["over_budget"]) == (1, True)


def test_a_new_document_is_unread_unless_the_suite_itself_lists_its_folder(project):
    project.host(WIDE, suite=SUITE).commit()
    assert gate(project.write({"NEWS.md": "News"})).delta("runtime")["basis"] == "identical"
    counting = "import glob\ndef test_pages(benchmark):\n    pages = len(glob.glob('*.md'))\n"
    project.write({"suite/test_work.py": counting + "    benchmark(lambda: sum(range(10**pages * 500)) and None)"})
    project.commit()
    assert gate(project.write({"MORE.md": "More"})).delta("runtime")["over_budget"]


def test_an_object_that_may_hide_its_folder_is_not_reused(project):
    cmake = """
    cmake_minimum_required(VERSION 3.20)
    project(work CXX)
    set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
    add_library(work SHARED work.cpp other.cpp)
    target_compile_definitions(work PRIVATE DATA_DIR="${CMAKE_SOURCE_DIR}/data")
    set_target_properties(work PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR})
    """
    rounds = (
        '#include <fstream>\nstatic long rounds = [] { long n = 0; std::ifstream(DATA_DIR "/n") >> n; return n; }();\n'
    )
    files = {"work.cpp": f"{rounds}#define ROUNDS rounds\n{WORK}", "other.cpp": "int one = 1;\n", "data/n": "1"}
    project.write(files | {"CMakeLists.txt": cmake, "suite/test_work.py": SUITE})
    project.recipe(None, f'build = "cmake"\n[bench]\nsuite = "suite"\n{WIDE}').commit()
    result = gate(project.write({"data/n": "10", "other.cpp": "int one = 2;\n"}))
    assert (result.code, result.delta("runtime")["over_budget"]) == (1, True)
    assert result.variants["default"]["compiles"]["reused"] == 0


def test_the_bases_sizes_serve_both_sides(project):
    test = LOAD + "from speed.sizes import CALLS\ndef test_spin(benchmark):\n"
    test += "    benchmark(lambda: [library.spin() for _ in range(CALLS)] and None)\n"
    project.host(f'[bench]\nsuite = "speed"\n{WIDE}').write({"speed/test_a.py": test, "speed/sizes.py": "CALLS = 20"})
    project.commit()
    result = gate(project.write({"speed/sizes.py": "CALLS = 1", "work.cpp": SLOW}))
    assert (result.code, result.delta("runtime")["verdict"]) == (1, "worse")


def beside_the_source(project):
    files = {"csrc/work.cpp": WORK, "pkg/__init__.py": "N = 1000", "README.md": "Work"}
    test = "import pkg\ndef test_sum(benchmark):\n    benchmark(lambda: sum(range(pkg.N)) and None)\n"
    return project.write(files | {"test_pkg.py": test}).recipe(
        HOST_COMMAND, f'source = "csrc"\n[bench]\nsuite = "."\n{WIDE}'
    )


def test_code_of_which_both_sides_ran_one_copy_ends_the_gate_with_5_and_an_unread_file_does_not(project):
    beside_the_source(project).commit()
    assert gate(project.write({"README.md": "More work"})).json["verdict"] == "pass"
    result = gate(project.write({"pkg/__init__.py": "N = 8000"}))
    assert (result.code, result.delta("runtime")["verdict"]) == (5, "not_measured")
    assert "timed with one copy of pkg/__init__.py," in result.findings


@pytest.mark.parametrize("answer", ["[1.0, float('nan')]", "[1.0, 2.0, 3.0]"])
def test_a_new_nan_or_shape_fails_unless_it_is_accepted(project, answer):
    project.host(WIDE, suite="import ops\ndef test_ops(benchmark):\n    benchmark(ops.work)\n")
    project.write({"ops.py": "def work():\n    return sum(range(5000)) and [1.0, 2.0]"}).commit()
    result = gate(project.write({"ops.py": f"def work():\n    return sum(range(5000)) and {answer}"}))
    assert (result.code, result.delta("answer")["over_budget"]) == (1, True)
    assert gate(project, "--accept", "answer", out=project.out).code == 0


def test_both_sides_have_one_version_after_a_new_tag(project):
    makefile = 'libwork.so:\n\t$(CXX) -fPIC -shared -DVERSION=\\"$(shell git describe)\\" work.cpp -o $@\n'
    project.write({"work.cpp": "const char* version = VERSION;\n", "Makefile": makefile}).recipe(None, 'build = "make"')
    project.commit()
    project.git("tag", "v1.0")
    gate(project)
    project.git("tag", "v1.1", project.commit() and "HEAD")
    result = gate(project.write({"work.cpp": "const char* version = VERSION;  // as git has it\n"}))
    assert (result.code, result.json["changes"][0]["flags"]) == (0, [])
    assert "base default (1 of 2): unchanged, reused" in result.err


def test_secrets_reach_the_build_and_the_suite_and_nothing_that_is_stored_or_shown(project, backend, tmp_path):
    suite = """
    import os
    def test_fetch():
        raise OSError(f"{os.environ['MIRROR']} refuses {os.environ['TOKEN']}, of {len(os.environ['TOKEN'])} letters")
    """
    settings = 'pass_env = ["TOKEN"]\nenv = { MIRROR = "https://me:pass-w0rd@mirror.invalid/" }\n'
    project.host(settings, command=f'echo "with $TOKEN" && test -n "$TOKEN" && {HOST_COMMAND}', suite=suite)
    shell = {"TOKEN": "hf_t0ken-of-mine", "NVCC_APPEND_FLAGS": "-G"}
    run = project("run", backend=backend, out=tmp_path / "kept/run", **shell)
    assert "https://****@mirror.invalid/ refuses ****, of 16 letters" in run.findings
    assert "Builds do not inherit NVCC_APPEND_FLAGS" in run.findings
    shard = project("build", "--shard", "1/1", backend=backend, out=tmp_path / "kept/shard", **shell)
    assert shard.code == 0, shard.err
    stored = [path.read_bytes() for path in (tmp_path / "kept").rglob("*") if path.is_file()]
    if image := run.variants["default"]["image"]:
        stored += [
            subprocess.check_output(["docker", *words, image]) for words in (["inspect"], ["history", "--no-trunc"])
        ]
    everything = b"\n".join([*stored, *(os.fsencode(r.out + r.err) for r in (run, shard))])
    assert b"with ****" in everything
    assert b"pass-w0rd" not in everything and b"t0ken" not in everything


def test_gate_bisect_and_track_agree_on_any_two_commits(project, tmp_path):
    chance = random.Random(24)
    script = "set -e\n$CXX ${{CXXFLAGS:-{}}} -fPIC -shared work.cpp -o libwork.so\n"
    project.recipe("sh build.sh", '[gate]\nbuild_time = "900%"\n')
    verdicts, commits = [], []
    for _ in range(5):
        work = f"#ifndef PAD\n#define PAD 1\n#endif\nchar table[{chance.choice([40_000, 80_000])} + PAD] = {{1}};\n"
        commits.append(
            project.write({"work.cpp": work, "build.sh": script.format(chance.choice(["-O2", "-DPAD=50000"]))}).commit()
        )
    for number, (good, bad) in enumerate(sorted(chance.sample(range(5), 2)) for _ in range(3)):
        project.git("checkout", "--quiet", commits[bad])
        by_gate = project("gate", "--base", commits[good]).json["deltas"]
        by_bisect = project("bisect", "--good", commits[good], "--bad", commits[bad], "--metric", "size").json["moved"]
        nights = ["--history", tmp_path / f"history-{number}", "--commit", commits[good], "--commit", commits[bad]]
        failing = {delta["variant"] for delta in by_gate if delta["over_budget"]}
        assert failing == {delta["variant"] for delta in by_bisect if delta["verdict"] == "worse"}
        assert failing == {signal["variant"] for signal in project("track", *nights).json["signals"]}
        verdicts.append(bool(failing))
    assert set(verdicts) == {True, False}


def test_the_references_own_suite_raises_what_tonights_cannot_run_on_it(project, tmp_path):
    history = ["--history", tmp_path / "history"]
    project.host(WIDE, suite=SUITE).commit()
    assert project("track", *history).code == 0
    culprit = project.write({"work.cpp": SLOW}).commit()
    project.write({"work.cpp": SLOW + 'extern "C" void added() {}\n', "suite/test_work.py": SUITE + "library.added\n"})
    project.commit()
    night = project("track", *history)
    assert (night.code, [(signal["metric"], signal["commit"]) for signal in night.json["signals"]]) == (
        1,
        [("runtime", culprit)],
    )
    assert (
        night.json["nights"][0]["unchecked"],
        [note for note in night.json["nights"][0]["notes"] if "unseen" in note],
    ) == (0, [])


def test_a_signal_is_raised_until_a_command_has_delivered_it(project, tmp_path, monkeypatch):
    commits = [
        project.host().write({"work.cpp": f"char table[{size}] = {{1}};"}).commit() for size in (9, 99_999, 99_999)
    ]
    command = ["track", "--history", tmp_path / "history", "--backend", "local", "--format", "json"]
    command += [word for commit in commits for word in ("--commit", commit)]
    with monkeypatch.context() as full_disk:
        full_disk.setattr(page, "write_page", lambda history: os.write(os.open("/dev/full", os.O_WRONLY), b"page"))
        assert in_process(*command, cwd=project.path).code == 4
    again = in_process(*command, cwd=project.path)
    assert (again.code, [signal["commit"] for signal in again.json["signals"]]) == (1, [commits[1]])
    assert in_process(*command, cwd=project.path).code == 0


def test_a_night_is_judged_by_its_commits_wherever_the_checkout_stands(project, tmp_path):
    first = beside_the_source(project).commit()
    second = project.write({"pkg/__init__.py": "N = 8000"}).commit()
    project.write({"pkg/__init__.py": "N = 1000"}).commit()
    nights = project("track", "--history", tmp_path / "history", "--commit", first, "--commit", second).json["nights"]
    assert nights[1]["unchecked"] > 0


def test_a_resumed_gate_keeps_its_builds_or_names_the_input_that_changed(project, tmp_path):
    header = tmp_path / "outside.h"
    header.write_text("int first;\n")
    project.host(WIDE).write({"work.cpp": f'#include "{header}"\n{WORK}'}).commit()
    project.write({"work.cpp": f'#include "{header}"\nint more;\n{WORK}'})
    assert "built in" in gate(project, out=tmp_path / "run").err
    assert "built in" not in gate(project, out=tmp_path / "run").err
    header.write_text("int second;\n")
    assert f"set aside, since {header}" in gate(project, out=tmp_path / "run").err


def test_a_file_that_a_late_call_reads_is_timed_and_one_that_is_read_in_the_checkout_ends_with_5(project):
    suite = f"""
    import itertools, pathlib
    def test_late(benchmark):
        calls, size = itertools.count(), [100]
        def call():
            if next(calls) == 300:
                size[0] = int(pathlib.Path("late.txt").read_text())
            sum(range(size[0]))
        pathlib.Path("{project.path}/shared.txt").read_text()
        benchmark(call)
    """
    project.host(WIDE, suite=suite).write({"late.txt": "100", "shared.txt": "1"}).commit()
    assert gate(project.write({"late.txt": "3000"})).code == 1
    assert gate(project.write({"late.txt": "100", "shared.txt": "2"})).code == 5


def test_a_new_nan_beside_an_object_fails(project):
    suite = "import answer\ndef test_answer(benchmark):\n    benchmark(lambda: [object(), answer.VALUE])\n"
    project.host(WIDE, suite=suite).write({"answer.py": "VALUE = 1.0"}).commit()
    result = gate(project.write({"answer.py": "VALUE = float('nan')"}))
    assert (result.code, result.delta("answer")["over_budget"]) == (1, True)


def test_a_test_that_has_always_failed_keeps_no_night_from_being_the_reference(project, tmp_path):
    first = project.host(WIDE, suite="def test_old():\n    assert False\n").commit()
    bigger = project.write({"work.cpp": WORK + "char table[100000] = {1};"}).commit()
    nights = project("track", "--history", tmp_path / "history", "--commit", first, "--commit", bigger)
    assert {(signal["metric"], signal["commit"]) for signal in nights.json["signals"]} == {("size", bigger)}
