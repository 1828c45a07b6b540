"""The wrappers, in front of a script that stands in for the compilers."""

import json
import os
import subprocess

import pytest
from compiles import spec
from projects import KERNEL

from buildmatrix.worker.building.recorded_commands import recorded_commands
from buildmatrix.worker.building.wrappers import toolchain
from buildmatrix.worker.building.wrappers.server import serving
from buildmatrix.worker.building.wrappers.settings import SETTINGS_FILE
from buildmatrix.worker.building.wrappers.shim import with_path_rejoined
from buildmatrix.worker.building.wrappers.variant_flags import flag_variables, shim_settings
from buildmatrix.worker.compiler_command import target_options
from buildmatrix.worker.spec import Home

GENCODE = "-gencode=arch=compute_90,code=sm_90a"
ADDED = {"system": "make", "cxx_flags": ["-DCXX"], "link_flags": ["-Wl,-z,now"], "nvcc_flags": ["-G"],
         "gencode": [GENCODE], "stand_in_targets": ["sm_90"]}  # fmt: skip


class Wrapped:
    """A home whose compilers print their arguments, and exit with $CODE."""

    def __init__(self, folder, **fields):
        self.home, self.spec = Home(folder / "a home"), spec(**fields)
        self.home.source.mkdir(parents=True)
        fake = folder / "toolkit/bin/nvcc"
        fake.parent.mkdir(parents=True)
        fake.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nexit ${CODE:-0}\n')
        fake.chmod(0o755)
        toolchain.lay_out(self.home, self.spec, toolchain.Toolchain(str(fake), str(fake), str(fake), {}), None)
        (self.home.tools / SETTINGS_FILE).write_text(json.dumps(shim_settings(self.home, self.spec)))

    def __call__(self, line, code=0):
        path = f"{self.home.tools / 'bin'}:{os.defpath}"
        env = {"PATH": path, "CODE": str(code), **flag_variables(self.home, self.spec)}
        with serving(self.home, dict(os.environ), "cc"):
            done = subprocess.run(line, shell=True, cwd=self.home.source, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (code, "")
        words = done.stdout.splitlines()
        return words[: words.index("--time")] if "--time" in words else words

    @property
    def calls(self):
        return recorded_commands(self.home, self.spec)[0]


@pytest.mark.parametrize(
    ("line", "added"),
    [("g++ -c a.cpp", ["-DCXX"]), ("gcc -c a.c -MT a.cpp", []), ("g++ a.o -o a.cpp", ["-Wl,-z,now"]),
     ("c++ a.cpp", ["-DCXX", "-Wl,-z,now"]), ("g++ -dumpversion", [])],
)  # fmt: skip
def test_each_kind_of_command_gains_its_own_flags(tmp_path, line, added):
    assert Wrapped(tmp_path, **ADDED)(line) == line.split()[1:] + added


def test_only_the_stand_in_targets_are_replaced(tmp_path):
    run = Wrapped(tmp_path, **ADDED)
    words = run("nvcc -gencode arch=compute_90,code=sm_90 a.cu")
    assert words == ["a.cu", GENCODE, "-ccbin", str(run.home.tools / "bin/g++"), "-G", "-Xcompiler=-Wl\\,-z\\,now"]
    assert run("nvcc -arch=sm_70 -ccbin cc -c a.cu") == ["-arch=sm_70", "-ccbin", "cc", "-c", "a.cu", "-G"]


@pytest.mark.parametrize("line", ["g++ $CXXFLAGS $LDFLAGS a.cpp", 'eval "g++ $CXXFLAGS $LDFLAGS a.cpp"'])
def test_flags_arrive_whole_whether_or_not_a_shell_reads_them_again(tmp_path, line):
    flags = ["-O2", '-DNAME="abc"', "-DN=(1<<4)", "-DTEXT=a $b *"]
    run = Wrapped(tmp_path, cxx_flags=flags, uses_cuda=True)
    assert run(line) == [*flags, f"-L{run.home.tools}/cuda/lib64", "a.cpp"]
    assert run.calls[0].arguments == [*flags, "-L$TOOLS/cuda/lib64", "a.cpp"]
    assert flag_variables(run.home, run.spec)["CXXFLAGS"].startswith("-O2 ")


def test_a_call_is_recorded_with_its_response_file_and_exit_code(tmp_path):
    run = Wrapped(tmp_path)
    (run.home.source / "flags.rsp").write_text("'-DA=b c' a.cpp")
    assert run("g++ -c @flags.rsp -o out.c", code=3) == ["-c", "@flags.rsp", "-o", "out.c"]
    run("g++ -E a.cpp")
    (call,) = run.calls
    assert (call.arguments, call.sources, call.exit_code) == (["-c", "-DA=b c", "a.cpp", "-o", "out.c"], ["a.cpp"], 3)


def test_an_rpath_into_the_build_stays_absolute_and_alike_in_every_home(tmp_path):
    run = Wrapped(tmp_path)
    run('g++ "$PWD/a.o" -Xlinker "-rpath=$PWD/b" -Wl,-rpath "-Wl,$PWD" -Wl,-rpath=b')
    expected = ["a.o", "-Xlinker", "-rpath=/<build-folder>/b", "-Wl,-rpath", "-Wl,/<build-folder>", "-Wl,-rpath=b"]
    assert run.calls[0].arguments == expected


def test_a_path_that_was_cut_at_its_spaces_is_rejoined():
    words = ["-isystem", "/my", "own", "python/include", "-I/my own python/include", "/my", "a.cpp"]
    assert with_path_rejoined(words, "/my own python") == ["-isystem", "/my own python/include", *words[4:]]


def gencodes(*targets):
    return [f"-gencode=arch=compute_{target.partition('_')[2]},code={target}" for target in targets]


IMPOSED = {"system": "make", "gencode": gencodes("sm_80", "sm_90"), "impose_archs": True}


@pytest.mark.parametrize(
    ("own", "built"),
    [
        ("-arch=sm_70", gencodes("sm_80", "sm_90")),
        ("-arch=all", gencodes("sm_80", "sm_90")),
        (" ".join(gencodes("sm_75", "sm_90a")), gencodes("sm_80", "sm_90a")),
        (" ".join(gencodes("sm_90a")), gencodes("sm_90a")),
        ("-arch=sm_75 -ptx", ["-arch=sm_75"]),
        ("-ptx", gencodes("sm_80")),
    ],
)
def test_an_imposed_list_keeps_a_files_special_targets(tmp_path, own, built):
    assert target_options(Wrapped(tmp_path, **IMPOSED)(f"nvcc {own} -c a.cu")) == built


def test_a_build_that_asks_for_a_gpu_is_shown_the_variants_and_gets_its_whole_list(tmp_path):
    run = Wrapped(tmp_path, system="make", gencode=gencodes("sm_80", "sm_90"), gpus={"A": 80, "H": 90})
    assert run("nvidia-smi -L") == ["GPU 0: A (UUID: GPU-00000000)", "GPU 1: H (UUID: GPU-00000001)"]
    assert run("__nvcc_device_query") == ["80,90"]
    asked = "$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader -i 0 | tr -d .)"
    assert target_options(run(f"nvcc -arch=sm_{asked} -c a.cu")) == gencodes("sm_80", "sm_90")
    assert run.calls[0].replaced_targets == ["compute_80", "sm_80"]


@pytest.mark.parametrize(
    ("line", "is_stopped"),
    [
        ("-arch=sm_75 -c kernel.cu", True),
        ("-arch=sm_75 -shared kernel.cu -o libk.so", True),
        ("-gencode=arch=compute_80,code=sm_80 -c kernel.cu", False),
        ("-arch=sm_75 -c tests/kernel.cu", False),
        ("-arch=sm_75 -c host_only.cu", False),
        ("-arch=sm_75 kernel.cu -o tool", False),
        ("-arch=sm_75 -c kernel.cu -o /dev/null", False),
    ],
)
def test_a_build_stops_only_at_a_stray_target_in_its_product(tmp_path, line, is_stopped):
    run = Wrapped(tmp_path, gencode=gencodes("sm_80", "sm_90"))
    (run.home.source / "tests").mkdir()
    for name, text in {"kernel.cu": KERNEL, "tests/kernel.cu": KERNEL, "host_only.cu": "int n;"}.items():
        (run.home.source / name).write_text(text)
    run(f"nvcc {line} 2>/dev/null", code=int(is_stopped))
    assert [call.stopped_the_build for call in run.calls] == [is_stopped]


def test_the_variants_toolkit_is_searched_ahead_of_the_machines(tmp_path):
    run = Wrapped(tmp_path, uses_cuda=True)
    words = run("g++ -I/usr/local/cuda-11.8/include -c a.cpp")
    assert words[:3] == ["-I", f"{run.home.tools}/cuda/include", "-I/usr/local/cuda-11.8/include"]


@pytest.mark.parametrize(("command", "is_stopped"), [("-o libk.so", True), ("-o libk.so; -o libother.so", False)])
def test_an_object_that_may_be_for_an_unmeasured_library_stops_nothing(tmp_path, command, is_stopped):
    run = Wrapped(tmp_path, gencode=gencodes("sm_80"), artifacts=["out/libk.so"], command=command)
    (run.home.source / "kernel.cu").write_text(KERNEL)
    run("nvcc -arch=sm_75 -c kernel.cu 2>/dev/null", code=int(is_stopped))
    assert run.calls[0].stopped_the_build is is_stopped


def test_targets_in_nvccs_own_variable_are_imposed_on_too(tmp_path):
    words = Wrapped(tmp_path, **IMPOSED)("NVCC_APPEND_FLAGS='-arch=sm_75 -G' nvcc -c a.cu")
    assert (target_options(words), "-G" in words) == (gencodes("sm_80", "sm_90"), True)
