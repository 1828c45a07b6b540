"""What a file's symbols and a wheel's tags say about where it loads, on real builds. Each harm has a harmless twin."""

import ctypes
import os
import re
import subprocess
import sysconfig
import zipfile

import pytest
from projects import in_process

PYTHON = ["-I", sysconfig.get_paths()["include"]]
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast() { %s; return PyModule_Create(&module); }
"""
STABLE = 'extern "C" int aoti_torch_get_dim(), torch_from_blob();\nint use() { return aoti_torch_get_dim() %s; }'
LOOP = "void NAME(float* x, int n) {\n#pragma omp parallel for\nfor (int i = 0; i < n; ++i) x[i] *= 2; }\n"


@pytest.fixture
def folder(tmp_path):
    def make():
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        path.mkdir()
        return path

    return make


@pytest.fixture
def library(folder):
    def make(source, *options, name="lib.so"):
        path = folder() / name
        command = ["g++", "-O2", "-fPIC", "-shared", "-xc++", "-", "-xnone", "-o", path, *options]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    return make


@pytest.fixture
def wheel(folder):
    def make(files, tag="cp310-abi3-linux_x86_64", requires=(), name="pkg", version="1", into=None):
        path = (into or folder()) / f"{name}-{version}-{tag}.whl"
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
            archive.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
            for member, file in files.items():
                archive.write(file, f"{name}/{member}")
        return path

    return make


def compared(old, new, *options):
    return in_process("compare", old, new, "--threshold", "900000%", "--format", "json", *options)


def kinds(result):
    return [hazard["kind"] for hazard in result.json["hazards"]]


@pytest.mark.parametrize(("requirement", "fails"), [("torch>=2.10", True), ("torch", True), ("torch>=2.11", False)])
def test_a_newer_stable_function_must_be_in_every_torch_that_the_wheel_admits(library, wheel, requirement, fails):
    old, new = (wheel({"a.so": library(STABLE % more)}, requires=[requirement]) for more in ("", "+ torch_from_blob()"))
    result = compared(old, new)
    assert (result.code, kinds(result)) == ((1, ["torch_version"]) if fails else (0, []))
    assert [in_process("inspect", each, "--format", "json").json["minimum_torch"] for each in (old, new)] == [
        "2.9.0",
        "2.11.0",
    ]
    assert compared(new, new).code == 0


@pytest.fixture
def torches(library, wheel, folder, monkeypatch):
    """An index with two releases of a made-up torch, of which the newer has lost a function."""
    index, libraries = folder(), {}
    for version, more in (("1.1.0", "void deleteNode() {}"), ("1.2.0", "")):
        source = f"namespace torch::autograd {{ void stays() {{}} {more} }}"
        libraries[version] = library(source, "-Wl,-soname=libtorch_cpu.so", name="libtorch_cpu.so")
        wheel({"lib/libtorch_cpu.so": libraries[version]}, name="torch", version=version, into=index)
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index, "BUILDMATRIX_CACHE": folder()}.items():
        monkeypatch.setenv(name, str(value))
    return index, libraries["1.1.0"]


def test_each_torch_is_read_once_and_names_what_it_lacks(library, wheel, torches):
    index, linked = torches
    uses = "namespace torch::autograd { void stays(), deleteNode(); }\nvoid f() { torch::autograd::%s(); }"
    old, new = (
        wheel({"a.so": library(uses % name, linked)}, requires=["torch>=1.1"]) for name in ("stays", "deleteNode")
    )
    answer = in_process("inspect", new, "--torch", "1.1.0,1.2.0", "--format", "json").json
    assert answer["torch"] == {
        "1.1.0": {"loads": True, "missing": []},
        "1.2.0": {"loads": False, "missing": ["torch::autograd::deleteNode()"]},
    }
    assert answer["minimum_torch"] is None
    for file in index.iterdir():
        file.unlink()
    result = compared(old, new, "--torch", "1.1.0,1.2.0")
    assert (result.code, kinds(result)) == (1, ["torch_version"]) and "deleteNode" in result.findings
    assert in_process("inspect", new, "--torch", "1.3.0").code == 4
    assert in_process("inspect", new, "--torch", "newest").code == 2


def test_a_module_that_is_not_linked_to_torchs_library_does_not_find_its_symbols(library, torches):
    file = library("namespace torch::autograd { void stays(); }\nvoid f() { torch::autograd::stays(); }")
    ctypes.CDLL(torches[1])
    with pytest.raises(OSError, match="undefined symbol"):
        ctypes.CDLL(file)
    assert not in_process("inspect", file, "--torch", "1.1.0", "--format", "json").json["torch"]["1.1.0"]["loads"]


def test_an_abi3_wheel_keeps_to_the_limited_api_and_its_suffix(library, wheel):
    limited, full = (library(MODULE % call, *PYTHON) for call in ("", "PyCode_NewEmpty(0, 0, 0)"))
    old, suffix = wheel({"fast.abi3.so": limited}), "fast.cpython-311-x86_64-linux-gnu.so"
    for new, words in ((wheel({suffix: limited}), "one version"), (wheel({"fast.abi3.so": full}), "PyCode_NewEmpty")):
        result = compared(old, new)
        assert (result.code, kinds(result)) == (1, ["platform_tag"]) and words in result.findings
    later = library(MODULE % "PyType_GetName(0)", *PYTHON)  # in the stable ABI since 3.11
    assert kinds(compared(old, wheel({"fast.abi3.so": later}))) == ["platform_tag"]
    assert kinds(compared(old, wheel({"fast.abi3.so": later}, "cp311-abi3-linux_x86_64"))) == []
    assert kinds(compared(old, wheel({suffix: full}, "cp311-cp311-linux_x86_64"))) == []
    assert kinds(compared(old, wheel({suffix: full}, "cp312-cp312-linux_x86_64"))) == ["platform_tag"]
    assert kinds(compared(old, wheel({"fast.abi3.so": limited}, "cp310-abi3-linux_aarch64"))) == ["platform_tag"]


def test_an_arm_library_must_load_on_large_pages(llvm, folder):
    def linked(page):
        path = folder() / "lib.so"
        options = ["--target=aarch64-linux-gnu", "-nostdlib", "-shared", "-fuse-ld=lld", f"-Wl,-z,max-page-size={page}"]
        subprocess.run(
            [llvm / "clang-20", *options, "-xc", "-", "-o", path], input=b"int f() { return 1; }", check=True
        )
        return path

    result = compared(linked(65536), linked(4096))
    assert (result.code, kinds(result)) == (1, ["platform_tag"]) and "4 KiB" in result.findings


def test_a_cxx_runtime_that_is_linked_in_must_stay_hidden(library):
    source = "#include <sstream>\nint f(int x) { std::ostringstream text; text << x; return text.str().size(); }"
    result = compared(library(source), library(source, "-static-libstdc++"))
    assert (result.code, kinds(result)) == (1, ["cxx_runtime"])
    assert kinds(compared(library(source), library(source, "-static-libstdc++", "-Wl,--exclude-libs,ALL"))) == []


def test_an_export_is_lost_only_if_there_are_fewer(library):
    old = library("int a() { return 1; } int b() { return 2; }")
    result = compared(old, library("int a() { return 1; }"))
    assert (result.code, kinds(result), result.json["hazards"][0]["subjects"]) == (0, ["lost_exports"], ["b()"])
    assert kinds(compared(old, library("int a() { return 1; } int c() { return 2; }"))) == []


def test_openmp_that_no_longer_reaches_one_file_is_blamed_on_its_flag(project):
    files = {"kernel.cu": LOOP.replace("NAME", "in_cuda"), "host.cpp": LOOP.replace("NAME", "in_cxx")}
    command = (
        "nvcc -Xcompiler=-fPIC {} -c kernel.cu && $CXX -fopenmp -fPIC -shared host.cpp kernel.o -lcudart -o lib.so"
    )
    rest = '[environment]\ntools = "system"\n[gate]\nfail_on = ["openmp"]\nbuild_time = "900%"\n'
    command = command.replace("-lcudart", "$LDFLAGS -lcudart")
    project.write(files).recipe(command.format("-Xcompiler=-fopenmp"), rest).commit()
    result = project.recipe(command.format(""), rest)("gate", "--base", "main")
    assert (result.code, kinds(result)) == (1, ["openmp"])
    assert "in_cuda" in result.findings and "lost -Xcompiler=-fopenmp" in result.findings


KERNELS = """#include <cassert>
__global__ void power(float* x, int n) { assert(n > 0); x[threadIdx.x] = powf(x[threadIdx.x], x[n]); }
__global__ void root(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }
__global__ void copy(int* x) { x[0] = x[1]; }
"""


@pytest.mark.parametrize("target", ["-arch=sm_80", "-arch=sm_120", "-gencode=arch=compute_80,code=compute_80"])
def test_asserts_and_fast_maths_show_in_the_kernels_that_have_them(nvcc, folder, target):
    def built(*options):
        return nvcc(folder(), {"a.cu": KERNELS}, target, *options)

    def harmed(new):
        hazards = compared(old, new, "--gpus", "RTX5090" if "120" in target else "A100").json["hazards"]
        return {each["kind"]: sorted(name.partition("(")[0] for name in each["kernels"]) for each in hazards}

    old, checking = built("-DNDEBUG"), built()
    assert harmed(checking)["asserts"] == ["power"] and "fast_math" not in harmed(checking)
    assert harmed(built("-DNDEBUG", "--use_fast_math")) == {"fast_math": ["power", "root"]}
    assert "sm_" not in target or re.search(
        r"all \d+ → \d+", in_process("compare", old, checking, "--format", "markdown").out
    )


def test_links_that_became_copies_are_named_and_advice_keeps_one(nvcc, wheel, folder):
    noise = ",".join(map(str, os.urandom(150_000)))
    file = nvcc(folder(), {"a.cu": f"{KERNELS}unsigned char table[] = {{{noise}}};"}, "-arch=sm_80")
    old, new = wheel({"libops.so.1": file}), wheel(dict.fromkeys(["libops.so", "libops.so.1", "libops.so.1.2"], file))
    assert "duplicate_files" in kinds(compared(old, new)) and kinds(compared(new, new)) == []
    advice = in_process("advise", new, "--gpus", "A100", "--max-size", "250kB", "--format", "json")
    assert advice.code == 0 and "keep one copy" in advice.json["advice"]
    assert advice.json["options"][0]["predicted_size"] == pytest.approx(old.stat().st_size, rel=0.05)


def test_advice_says_what_to_remove_by_hand_and_who_needs_the_ptx(nvcc, folder):
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    file = nvcc(folder(), {"a.cu": KERNELS}, *targets, "-lineinfo")
    smallest = in_process("advise", file, "--gpus", "A100", "--max-size", "1kB", "--format", "json").json["options"][0]
    assert ["-gencode" in smallest["by_hand"][0], "-lineinfo" in smallest["by_hand"][1]] == [True, True]
    assert "B200" in " ".join(smallest["gives_up"])


def test_growth_is_put_down_to_a_family_and_cover_to_a_library(nvcc, wheel, folder):
    def tiles(count, arch):
        text = "template <int N> __global__ void tile(float* x) { x[N] = sinf(x[0]); }\n"
        text += "".join(f"template __global__ void tile<{n}>(float*);\n" for n in range(count))
        return nvcc(folder(), {"a.cu": text}, f"-gencode=arch=compute_{arch},code=sm_{arch}")

    plain = nvcc(folder(), {"a.cu": KERNELS}, "-arch=sm_80")
    old, new = (wheel({"plain.so": plain, "hopper.so": tiles(count, "90a")}) for count in (2, 12))
    assert "Of the kernels, tile (about +" in in_process("compare", old, new, "--format", "json").findings
    assert "any kernel of pkg/hopper.so" in in_process("inspect", new, "--gpus", "A100").out


def test_an_rpath_serves_a_library_far_down_and_a_lost_torch_passes_up(library, wheel, torches):
    def needing(name, other, *options, source="int f() { return 1; }"):
        return library(
            source, f"-Wl,-soname={name}", "-Wl,--no-as-needed", *([other] if other else []), *options, name=name
        )

    uses = "namespace torch::autograd { void deleteNode(); }\nvoid f() { torch::autograd::deleteNode(); }"
    last = needing("libc3.so", torches[1], source=uses)
    middle = needing("libb.so", last)
    first = needing("liba.so", middle)
    module = needing("m.so", first, "-Wl,--disable-new-dtags,-rpath=$ORIGIN/libs")
    libraries = {f"libs/{file.name}": file for file in (first, middle, last)}
    old, new = wheel({"m.so": needing("m.so", None)}), wheel({"m.so": module} | libraries)
    assert "missing_library" not in kinds(compared(old, new))
    files = in_process("inspect", new, "--torch", "1.2.0", "--format", "json").json["files"]
    assert [file["torch"]["1.2.0"]["loads"] for file in files] == [False] * 4
    assert kinds(compared(needing("libc3.so", torches[1]), last, "--torch", "1.1.0,1.2.0")) == ["torch_version"]
