"""`record`, on real builds that know nothing of it."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from projects import KERNEL, ROOT, Project, buildmatrix, eventually, in_process

CMAKE = """cmake_minimum_required(VERSION 3.24)
project(ops CXX CUDA)
add_library(ops SHARED kernel.cu host.cpp)
set_target_properties(ops PROPERTIES CUDA_ARCHITECTURES "$ENV{TORCH_CUDA_ARCH_LIST}")
target_compile_options(ops PRIVATE $<$<COMPILE_LANGUAGE:CXX>:$ENV{MORE}>)
"""
BY_CMAKE = "cmake -S . -B build -DCMAKE_BUILD_TYPE=Release >/dev/null && cmake --build build -j2"
MAKEFILE = "lib.so: a.o b.o\n\t$(CXX) -shared $^ -o $@\n%.o: %.cpp\n\t$(CXX) -O2 -fPIC $(MORE) -c $< -o $@\n"
FILES = {"Makefile": MAKEFILE, "a.cpp": "#include <vector>\nint a() { return 1; }", "b.cpp": "int b() { return 2; }"}


def checkout(folder, files=FILES):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def record(folder, command, artifacts="lib.so", **env):
    return buildmatrix("record", "--out", "run", "--artifacts", artifacts, "--", "sh", "-c", command, cwd=folder, **env)


def variant(folder):
    return in_process("report", folder / "run", "--format", "json").variants["recorded"]


def compared(old, new, *options):
    return in_process("compare", old / "run", new / "run", "--format", "json", *options)


def test_two_recordings_of_one_commit_pass_and_a_changed_list_is_named(tmp_path):
    files = {"CMakeLists.txt": CMAKE, "kernel.cu": KERNEL, "host.cpp": "int host;"}
    folders = [checkout(tmp_path / name, files) for name in ("one", "another folder", "three")]
    for folder, archs, more in zip(folders, ("80;90", "80;90", "90"), ("-O2", "-O2", "-O1"), strict=True):
        assert record(folder, BY_CMAKE, "build/*.so", TORCH_CUDA_ARCH_LIST=archs, MORE=more).code == 0
    facts = variant(folders[0])
    assert sorted(each["sources"] for each in facts["sources"]) == [[], ["host.cpp"], ["kernel.cu"]]
    assert facts["build_memory"] > 50e6 and facts["arch_seconds"].keys() == {"host", "sm_80", "sm_90"}
    same = compared(*folders[:2], "--strict")
    assert (same.code, same.delta("build_time")["basis"]) == (0, "identical"), same.findings
    changed = compared(folders[0], folders[2])
    assert changed.code == 1 and "TORCH_CUDA_ARCH_LIST went from 80;90 to 90" in changed.findings
    assert "gained -O1" in changed.findings
    jobs = in_process("jobs", folders[0] / "run", "--memory", "4GB", "--cores", "2", "--format", "json")
    assert "export CMAKE_BUILD_PARALLEL_LEVEL=2" in jobs.variants["recorded"]["lines"]


def test_output_exit_code_variables_and_files_are_the_commands_own(tmp_path):
    command = f"make CXX={shutil.which('g++')}; env | grep -v -e ^LD_PRELOAD -e ^_= | sort; echo oops >&2; exit 7"
    folder = checkout(tmp_path / "a")
    plain = subprocess.run(["sh", "-c", command], cwd=folder, env=os.environ, capture_output=True, text=True)
    built = (folder / "lib.so").read_bytes()
    for name in ("a.o", "b.o", "lib.so"):
        (folder / name).unlink()
    result = record(folder, command)
    assert (result.code, result.out, result.err) == (7, plain.stdout, plain.stderr)
    assert (folder / "lib.so").read_bytes() == built and "finished 3 of its compiler commands" in variant(folder)[
        "reason"
    ]


@pytest.mark.parametrize("launcher", ["ccache", "sccache"])
def test_a_compile_that_a_cache_served_is_never_quick(tmp_path, install, launcher):
    program = install(launcher) / launcher
    env = {"CCACHE_DIR": f"{tmp_path}/c", "SCCACHE_DIR": f"{tmp_path}/c", "SCCACHE_SERVER_UDS": f"{tmp_path}/s"}
    folder = checkout(tmp_path / "a")
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    try:
        record(folder, f"sleep 1; make 'CXX={program} g++'", **env)
        cold = variant(folder)
        shutil.copytree(folder / "run", tmp_path / "cold/run")
        assert "not measured" in record(folder, f"make -B 'CXX={program} g++'", **env).err
    finally:
        if launcher == "sccache":
            subprocess.run([program, "--stop-server"], env=os.environ | env, capture_output=True)
    warm = variant(folder)
    if launcher == "ccache":
        assert (cold["compiles"], warm["compiles"]) == ({"ran": 2, "reused": 0}, {"ran": 0, "reused": 2})
        assert cold["build_time"] > 0
    else:
        assert cold["compiles"] == warm["compiles"] == {"ran": 0, "reused": 0, "unknown": 2}
    assert (warm["build_time"], warm["sources"][0]["seconds"]) == (None, None)
    result = compared(tmp_path / "cold", folder)
    assert (result.json["verdict"], result.json["changes"][0]["flags"]) == ("inconclusive", [])
    assert in_process("jobs", folder / "run", "--memory", "4GB", "--cores", "2").code == 2


@pytest.mark.parametrize("command", ["touch b.cpp; make", "make", "env -i PATH=$PATH make -B"])
def test_a_build_that_is_incremental_or_out_of_sight_has_files_and_no_time(tmp_path, command):
    folder = checkout(tmp_path / "a")
    subprocess.run("make; sleep 0.1", shell=True, cwd=folder, check=True)
    assert record(folder, command).code == 0
    assert (variant(folder)["build_time"], variant(folder)["size"] > 0) == (None, True)


ARCHIVE = "g++ -fPIC -c a.cpp b.cpp && ar rc libx.a a.o b.o"
LINK = "g++ -shared -fPIC b.cpp -L. -lx -o lib.so"


@pytest.mark.parametrize(
    ("clean", "again", "artifact"),
    [
        (f"{ARCHIVE} && {LINK}", LINK, "lib.so"),
        (f"{ARCHIVE} && ld -r a.o b.o -o c.o && g++ -shared c.o -o lib.so", "g++ -c a.cpp && ar rc libx.a ?.o", "*.a"),
        (f"make && cp lib.so old.so && {ARCHIVE}", "make -B && cp old.so packed.so", "lib.so"),
    ],
)
def test_a_clean_build_is_timed_and_one_that_takes_up_its_work_is_not(tmp_path, clean, again, artifact):
    folder = checkout(tmp_path / "a")
    assert record(folder, clean, artifact).err == "" and variant(folder)["build_time"] > 0
    assert all(command["peak_memory"] > 1e6 for command in variant(folder)["sources"])
    assert "is left from an earlier build" in record(folder, again, artifact).err
    assert variant(folder)["build_time"] is None


def test_the_run_folder_may_lie_in_one_that_the_build_makes(tmp_path):
    folder = checkout(tmp_path / "a")
    command = ["sh", "-c", "sleep 0.3; mkdir build && make"]
    assert buildmatrix("record", "--out", "build/run", "--artifacts", "lib.so", "--", *command, cwd=folder).code == 0
    assert variant(folder / "build")["build_time"] > 0


def test_a_fault_of_ours_never_fails_the_build(tmp_path):
    folder = checkout(tmp_path / "a")
    (tmp_path / "bin").mkdir()
    without_a_compiler = record(folder, f"PATH={os.defpath} make", PATH=f"{tmp_path}/bin:/nowhere")
    assert without_a_compiler.code == 127  # there is no sh there either, as `env` says
    (tmp_path / "bin/sh").symlink_to("/bin/sh")
    assert "was not watched" in record(folder, f"export PATH={os.defpath}; make", PATH=f"{tmp_path}/bin").err
    assert variant(folder)["size"] > 0
    unmatched = record(folder, "make -B", "nothing/*")
    assert unmatched.code == 0 and "No file matches" in unmatched.err
    elsewhere = buildmatrix("record", "--out", ".", "--artifacts", "lib.so", "--", "echo", "built", cwd=folder)
    assert (elsewhere.code, elsewhere.out, (folder / "buildmatrix-run.json").exists()) == (0, "built\n", False)


def test_commands_that_differ_in_a_masked_value_are_not_identical(tmp_path):
    folders = [checkout(tmp_path / tokens) for tokens in ("131072", "262144")]
    for folder in folders:
        record(folder, f"make MORE=-DMAX_TOKENS={folder.name}")
    assert compared(*folders).delta("build_time")["basis"] != "identical"


def test_no_source_or_secret_is_kept(tmp_path):
    folder = checkout(tmp_path / "a")
    typed = " ".join(f"-D{name}=typed_in_place" for name in ("API_KEY", "APIKEY", "apiKey", "DB_PASS"))
    quoted = """'-DX_TOKEN="Bearer typed_in_place"' -DAUTH='a b typed_in_place'"""
    record(folder, f'g++ -c a.cpp {quoted}; make MORE="-DA=$HF_TOKEN {typed}"', HF_TOKEN="hf_very_secret")
    kept = "".join(path.read_text() for path in (folder / "run").rglob("*") if path.is_file())
    assert "-DA=" in kept and not any(text in kept for text in ("very_secret", "typed_in_place", "return 1"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_build_shows_how_far_it_got_and_what_took_the_memory(tmp_path, number):
    os.mkfifo(tmp_path / "never")
    folder = checkout(tmp_path / "a", FILES | {"b.cpp": f'#include <regex>\n#include "{tmp_path}/never"'})
    command = [sys.executable, "-m", "buildmatrix", "record", "--out", "run", "--artifacts", "lib.so", "--", "make"]
    process = subprocess.Popen(command, cwd=folder, start_new_session=True)
    try:
        saved = folder / "run/builds/recorded.0.json"
        eventually(lambda: saved.exists() and "Not finished: b.cpp" in saved.read_text(), 60)
        process.send_signal(number)
        assert process.wait(30) == -number
    finally:
        os.killpg(process.pid, signal.SIGKILL)
    reason = variant(folder)["reason"]
    assert "finished 1 of its" in reason and "Not finished: b.cpp" in reason and "most memory" in reason


def test_times_from_two_machines_pass_only_where_little_has_changed(tmp_path):
    many = {f"f{n}.cpp": f"#include <vector>\nint f{n};" for n in range(12)}
    command = "for f in *.cpp; do g++ -fPIC -c $f; done; g++ -shared *.o -o lib.so"
    changes = [{}, {"f0.cpp": "#include <vector>\nint other;"}, dict.fromkeys(list(many)[:6], "#include <regex>")]
    folders = [checkout(tmp_path / str(n), many | change) for n, change in enumerate(changes)]
    for folder in folders:
        record(folder, command)
    path = folders[0] / "run/builds/recorded.0.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"machine": stored["machine"] | {"identity": "another"}}))
    assert compared(folders[0], folders[1]).delta("build_time")["verdict"] == "same"
    heavy = compared(folders[0], folders[2])
    assert heavy.delta("build_time")["verdict"] == "inconclusive" and "The compiles read more" in heavy.findings


def test_the_action_compares_with_the_kept_recording_and_keeps_a_good_one(tmp_path):
    project = Project(tmp_path / "project")
    for name, text in FILES.items():
        (project.path / name).write_text(text)
    base = project.commit()
    env = {"OUT": f"{tmp_path}/out", "KEPT": f"{tmp_path}/kept/a", "RECORDED": "run", "ACCEPT": "", "STRICT": "false",
           "BASE": base, "RESTORED_KEY": f"key-{base}-1", "GITHUB_OUTPUT": f"{tmp_path}/output",
           "GITHUB_STEP_SUMMARY": os.devnull,
           "BUILDMATRIX": f"{os.path.dirname(sys.executable)}/buildmatrix"}  # fmt: skip

    def step(command):
        record(project.path, command)
        subprocess.run(["bash", ROOT / "action/recorded.sh"], cwd=project.path, env=os.environ | env, check=True)
        return (tmp_path / "output").read_text().split()[-1], (tmp_path / "out/comment.md").read_text()

    code, comment = step("make")
    assert code == "exit-code=0" and "Nothing was compared" in comment
    code, comment = step("make -B MORE=-g3")
    assert code == "exit-code=1" and "fails" in comment and "no recording" not in comment
    assert step("false")[0] == "exit-code=3" and not (tmp_path / "kept/a").exists()
