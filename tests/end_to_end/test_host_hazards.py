"""Harm in host code and in wheels, on real builds. Each kind has a twin that raises nothing."""

import os
import subprocess
import zipfile

import pytest
from projects import HOST_COMMAND, KERNEL, in_process

SOURCE = """
#include <xmmintrin.h>
extern "C" __attribute__((visibility("default"))) void flush() { _mm_setcsr(_mm_getcsr() | 0x8040); }
""" + "".join(f"int inner{number}(int x) {{ return x * {number}; }}\n" for number in range(20))
MORE_OF_AN_API = "".join(f'__attribute__((visibility("default"))) int api{n}() {{ return {n}; }}\n' for n in range(5))


@pytest.fixture
def library(tmp_path):
    def make(*options, source=SOURCE, name="lib.so"):
        path = tmp_path / str(len(list(tmp_path.iterdir()))) / name
        path.parent.mkdir()
        command = [
            "g++",
            "-O2",
            "-fPIC",
            "-shared",
            "-fvisibility=hidden",
            "-xc++",
            "-",
            "-xnone",
            "-o",
            path,
            *options,
        ]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    return make


@pytest.fixture
def wheel(tmp_path):
    def make(files, tag="linux_x86_64"):
        path = tmp_path / str(len(list(tmp_path.iterdir()))) / f"pkg-1-py3-none-{tag}.whl"
        path.parent.mkdir()
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("pkg-1.dist-info/WHEEL", f"Tag: py3-none-{tag}\n")
            for name, content in files.items():
                archive.writestr(f"pkg/{name}", content if isinstance(content, str) else content.read_bytes())
        return path

    return make


def compared(old, new, *options):
    return in_process("compare", old, new, "--threshold", "9000%", "--format", "json", *options)


def kinds(result):
    return [hazard["kind"] for hazard in result.json["hazards"]]


@pytest.mark.parametrize(
    ("kind", "harmful", "harmless"),
    [
        ("flush_to_zero", ["-ffast-math", "-s"], ["-fno-math-errno", "-s"]),
        ("exec_stack", ["-Wl,-z,execstack"], ["-Wl,-z,noexecstack"]),
        ("rpath", ["-Wl,-rpath,/home/me/build"], ["-Wl,-rpath,$ORIGIN/../lib"]),
        ("exported_symbols", ["-fvisibility=default"], ["-fvisibility-inlines-hidden"]),
        ("exported_symbols", ["-fvisibility=default", "-s"], ["-s"]),
        ("new_library", ["-Wl,--no-as-needed", "-l:libz.so.1"], ["-pthread", "-lm"]),
    ],
)
def test_a_library_shows_its_hazard(library, kind, harmful, harmless):
    base, head = library(), library(*harmful)
    result = compared(base, head)
    assert (result.code, kinds(result), result.json["hazards"][0]["file"]) == (0, [kind], "lib.so")
    assert kinds(compared(base, library(*harmless, source=SOURCE + MORE_OF_AN_API))) == []
    assert kinds(compared(head, head)) == [], "only what is new is listed"


def test_a_flag_for_this_processor_is_seen_in_the_commands(project):
    flags = {"plain": "-O2", "native": "-march=native", "tuned": "-mtune=native"}
    table = "".join(f'{name} = {{ cxx = ["{flag}"] }}\n' for name, flag in flags.items())
    result = project.host(f'[environment]\ntools = "system"\n[matrix.flags]\n{table}', HOST_COMMAND)("run")
    assert [(hazard["variant"], hazard["kind"]) for hazard in result.json["hazards"]] == [("native", "native_cpu")]


def test_a_wheel_that_needs_more_than_its_tag_fails(library, wheel):
    old = {"a.so": library()}
    new = {"a.so": library(source='#include <dlfcn.h>\nvoid* f() { return dlopen("x", 1); }' + SOURCE)}
    tag = "manylinux_2_24_x86_64"
    result = compared(wheel(old, tag), wheel(new, tag))
    assert (result.code, kinds(result), result.json["hazards"][0]["file"]) == (1, ["platform_tag"], "pkg/a.so")
    assert "GLIBC_2.34" in result.json["findings"][0]
    assert compared(wheel(old, tag), wheel(new, tag), "--accept", "platform_tag").code == 0
    assert kinds(compared(wheel(old, tag), wheel(new, "manylinux_2_34_x86_64"))) == []


def test_a_wheel_that_reaches_outside_itself_fails(library, wheel):
    helper = library("-Wl,-soname,libcuda_helper.so", name="libcuda_helper.so")

    def linked(path):
        return library("-Wl,--no-as-needed", helper, f"-Wl,-rpath,{path}")

    base = wheel({"a.so": linked("$ORIGIN"), "libcuda_helper.so": helper})
    outside = {"a.so": linked(helper.parent), "libcuda_helper.so": helper}
    result = compared(base, wheel(outside))
    assert (result.code, kinds(result)) == (1, ["missing_library", "rpath"])
    assert kinds(compared(base, wheel(outside | {"__init__.py": "ctypes.CDLL(here / 'libcuda_helper.so')"}))) == [
        "rpath"
    ]
    for path in ("$ORIGIN/lib", "$ORIGIN/../../build"):
        assert kinds(compared(base, wheel({"a.so": linked(path), "libcuda_helper.so": helper}))) == ["missing_library"]


PACK = """
import zipfile
with zipfile.ZipFile("pkg-1-py3-none-linux_x86_64.whl", "w") as wheel:
    wheel.writestr("pkg-1.dist-info/WHEEL", "")
    wheel.writestr("pkg/__init__.py", open("init.py").read())
    for name in ("libwork.so", "libhelper.so"):
        wheel.write(name, f"pkg/{name}")
"""


@pytest.mark.parametrize(("opened", "expected"), [("work", ["missing_library", "rpath"]), ("helper work", ["rpath"])])
def test_a_built_wheel_is_loaded_away_from_its_folder(project, opened, expected):
    def commit(path):
        helper = "$CXX -fPIC -shared work.cpp -Wl,-soname,libhelper.so -o libhelper.so"
        command = f"{helper} && {HOST_COMMAND} -Wl,--no-as-needed -L. -lhelper -Wl,-rpath,{path} && python3 pack.py"
        rest = 'artifacts = ["*.whl"]\nload = "pkg"\n[environment]\ntools = "system"\n[gate]\nbuild_time = "900%"'
        return project.host(rest, command).commit()

    loads = f"[ctypes.CDLL(f'{{__path__[0]}}/lib{{name}}.so') for name in '{opened}'.split()]"
    project.write({"pack.py": PACK, "init.py": f"import ctypes  # libhelper\n{loads}"})
    base = commit("'$ORIGIN'")
    commit("$PWD")
    result = project("gate", "--base", base)
    assert (kinds(result), result.code) == (expected, int("missing_library" in expected))


def test_a_wheel_is_many_files(nvcc, library, wheel, tmp_path):
    def built(source, *options, output="lib.so"):
        return nvcc(tmp_path / str(len(list(tmp_path.iterdir()))), {"k.cu": source}, *options, output=output)

    def cover(files):
        found = in_process("inspect", wheel(files), "--gpus", "T4,H100", "--format", "json").json
        return [list(each["coverage"].values()) for each in (found, *found["files"])]

    old, new = (built(KERNEL, f"-gencode=arch=compute_{n},code=sm_{n}") for n in (75, 90))
    assert cover({"libops_cuda118.so": old, "libops_cuda130.so": new}) == [
        ["native", "native"],
        ["native", "none"],
        ["none", "native"],
    ]
    assert cover({"libnorm.so": old, "libattention.so": new})[0] == ["partial", "partial"]
    cubin, ptx = built(KERNEL, "-cubin", "-arch=sm_75", output="k.cubin"), built(KERNEL, "-ptx", output="k.ptx")
    assert cover({"k.cubin": cubin})[0] == ["native", "none"]
    assert cover({"k.cubin": cubin, "k.ptx": ptx})[0] == ["native", "jit"]

    table = library(source=f'extern const char table[] = "{os.urandom(50_000).hex()}";')
    result = in_process("compare", wheel({"a.so": old}), wheel({"a.so": old, "libtable.so": table}), "--format", "json")
    assert "In the wheel, pkg/libtable.so +" in result.json["findings"][0]
