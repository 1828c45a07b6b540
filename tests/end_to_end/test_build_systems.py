"""Projects as others write them, through `init` and `run`; and builds that go wrong."""

import json

import pytest
from projects import HOST_COMMAND, KERNEL, WORK, Project, buildmatrix

CMAKE = "cmake_minimum_required(VERSION 3.24)\nproject(x CXX CUDA)\nadd_library(x SHARED kernel.cu work.cpp)\n"
PROJECTS = {
    "cmake": {"CMakeLists.txt": CMAKE, "kernel.cu": "#include <cuda_profiler_api.h>\n" + KERNEL},
    "scikit-build-core": {
        "CMakeLists.txt": CMAKE + "install(TARGETS x DESTINATION x)",
        "pyproject.toml": '[build-system]\nrequires = ["scikit-build-core"]\n'
        'build-backend = "scikit_build_core.build"\n[project]\nname = "x"\nversion = "1"',
    },
    "make": {
        "main.cpp": "int main() {}",
        "Makefile": "NVCC = /opt/cuda/bin/nvcc\nFLAGS = -O2\napp: kernel.cu main.cpp\n\t$(NVCC) $(FLAGS) $^ -o $@\n",
    },
}


@pytest.mark.parametrize("kind", PROJECTS)
def test_init_writes_a_recipe_that_runs(project, kind):
    project.write({"kernel.cu": KERNEL, "work.cpp": WORK} | PROJECTS[kind])
    assert buildmatrix("init", project.path).code == 0
    result = project("run")
    assert result.code == 0, result.err
    assert result.delta("device_code", "sm_90")["verdict"] == "added"
    for variant in result.variants.values():
        (artifact,) = variant["artifacts"]
        assert artifact.endswith({"cmake": "libx.so", "scikit-build-core": ".whl", "make": "app"}[kind])


def test_a_setuptools_wheel_with_a_submodule_is_measured_and_imported(project, tmp_path):
    library = Project(tmp_path / "library").write({"answer.h": "#define ANSWER 1\n"})
    library.commit()
    setup = "from setuptools import *\nsetup(name='x', packages=['x'], ext_modules=[Extension('x.work', ['work.cpp'])])"
    project.write({"setup.py": setup, "x/__init__.py": "", "work.cpp": '#include "vendor/answer.h"\n' + WORK})
    project.recipe(None, 'artifacts = ["dist/*.whl"]\nload = "x"').commit()
    project.git("submodule", "--quiet", "add", str(library.path), "vendor")
    base = project.commit()
    project.write({"vendor/answer.h": "char table[1 << 20] = {1};\n"})
    result = project("gate", "--base", base)
    assert (result.code, result.delta("size")["verdict"]) == (1, "worse")
    assert next(iter(result.variants["default"]["artifacts"])).endswith(".whl")


FAULTS = {
    "overflow": (
        "echo 'static char a[3UL<<30]; char b[9]; char* f() { return a; }' > a.cpp; "
        "echo 'char c[9]; char* g() { return c; } int main() {}' > b.cpp; $CXX a.cpp b.cpp",
        "failed",
        "fewer targets",
    ),
    "killed": ("$CXX -wrapper sh,-c,'kill -9 $$' -c work.cpp", "oom", "job"),
    "slow": ("sleep 60", "timeout", "project.timeout"),
    "header": (
        "echo '#include <cutlass/cutlass.h>' > a.cpp; $CXX -c a.cpp",
        "failed",
        "header cutlass/cutlass.h is missing",
    ),
    "library": ("echo '#include <cufft.h>' > a.cpp; $CXX -c a.cpp", "failed", 'add "cufft" to environment.cuda_lib'),
    "nothing": ("true", "failed", "project.artifacts"),
    "undefined": (
        "echo 'int gone(int); int f() { return gone(1); }' > a.cpp; $CXX -shared -fPIC a.cpp -o a.so",
        "unloadable",
        "gone(int)",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_is_diagnosed_with_the_next_step(project, fault):
    command, status, advice = FAULTS[fault]
    result = project.host("timeout = 1" if fault == "slow" else "", command=command)("run")
    assert (result.code, result.variants["default"]["status"]) == (3, status)
    assert advice in result.variants["default"]["reason"]


def test_every_axis_is_read_back(project, nvcc):
    rest = f"""
    [matrix]
    compiler = "clang@20"
    stdlib = ["libstdc++", "libc++"]
    strategy = "one-at-a-time"
    [matrix.flags]
    plain = {{}}
    dropped = {{ cxx = ["-DWANTED"] }}
    other = {{ env = {{ CXX = "{nvcc.host}" }} }}
    """
    project.write({"s.cpp": "#include <string>\nstd::string f() { return std::to_string(1); }"})
    result = project.host(rest, command="$CXX -fPIC -c s.cpp && $CXX -shared s.o $LDFLAGS -o libwork.so")("run")
    plain, stdlib, flag, compiler = (variant["reason"] for variant in result.variants.values())
    assert plain is None
    assert stdlib.startswith("Asked for libc++, but s.cpp was compiled with libstdc++")
    assert flag.startswith("Asked for -DWANTED, but no compiler command had it")
    assert compiler.startswith("Asked for clang 20")


def test_leftovers_of_a_build_by_hand_are_not_measured(project):
    project.write({"work.cpp": WORK, "Makefile": f"libwork.so: work.cpp\n\t{HOST_COMMAND.replace('$', '$$')}\n"})
    result = project.write({"libwork.so": "stale"}).recipe("make")("run")
    assert result.variants["default"]["size"] > 1000


AWKWARD = ['-DNAME="abc"', "-DN=(1<<4)", '-DTEXT="a b $c"']
CHECKS_AWKWARD = "static_assert(sizeof(NAME) == 4 && N == 16 && sizeof(TEXT) == 7 && TEXT[4] == '$', \"\");\n"
HOST_CMAKE = "cmake_minimum_required(VERSION 3.24)\nproject(x CXX)\nadd_library(work SHARED work.cpp)\n"
READERS = {
    "shell": HOST_COMMAND,
    "eval": f'eval "{HOST_COMMAND}"',
    "make": "make",
    "cmake": "cmake -S . -B build && cmake --build build",
    "nvcc": "$CUDACXX $CUDAFLAGS $(printf -- '-Xcompiler=%s ' -fPIC $CXXFLAGS $LDFLAGS) "
    "-shared kernel.cu work.cpp -o libwork.so",
}


@pytest.fixture(scope="module")
def spaced_cache(cache, tmp_path_factory):
    """A cache with a space in its path. It installs its own toolchains, from the packages already downloaded."""
    root = tmp_path_factory.mktemp("spaced") / "a cache"
    (root / cache.root.name).mkdir(parents=True)
    (root / cache.root.name / "downloads").symlink_to(cache.folder("downloads"))
    return str(root)


@pytest.mark.parametrize("reader", READERS)
def test_flags_that_need_quoting_arrive_whole(project, spaced_cache, reader):
    makefile = "libwork.so: work.cpp\n\t$(CXX) $(CXXFLAGS) -fPIC -shared $< $(LDFLAGS) -o $@\n"
    project.write({"work.cpp": CHECKS_AWKWARD + WORK, "Makefile": makefile, "CMakeLists.txt": HOST_CMAKE})
    nvcc_flags = []
    if reader == "nvcc":
        project.write({"kernel.cu": 'static_assert(sizeof(DEVICE) == 4, "");\n' + KERNEL})
        nvcc_flags = ['-DDEVICE="a b"']
    flags = f"cxx = {json.dumps(AWKWARD)}\nnvcc = {json.dumps(nvcc_flags)}\nlink = ['-Wl,-rpath,$ORIGIN/lib']"
    project.recipe(READERS[reader], f"[matrix.flags.awkward]\n{flags}")
    result = project("run", BUILDMATRIX_CACHE=spaced_cache)
    (variant,) = result.variants.values()
    assert (variant["status"], variant["reason"]) == ("ok", None)


@pytest.mark.parametrize("system", ["setuptools", "cmake", "make"])
def test_a_cache_path_may_hold_a_space(project, spaced_cache, system):
    setup = "from setuptools import *\nsetup(name='x', ext_modules=[Extension('work', ['work.cpp'])])"
    makefile = "libwork.so: kernel.cu work.cpp\n\tnvcc -Xcompiler=-fPIC -shared $^ -o $@\n"
    project.write({"work.cpp": WORK, "setup.py": setup, "CMakeLists.txt": CMAKE, "Makefile": makefile})
    project.write({} if system == "setuptools" else {"kernel.cu": KERNEL})
    flags = f"cxx = {json.dumps(AWKWARD)}\nlink = ['-Wl,-rpath,$ORIGIN/lib', '-Xlinker', '-z', '-Xlinker', 'now']"
    project.recipe(None, f'build = "{system}"\n[matrix.flags.awkward]\n{flags}')
    (variant,) = project("run", BUILDMATRIX_CACHE=spaced_cache).variants.values()
    assert (variant["status"], variant["reason"]) == ("ok", None)


def test_cxx_flags_are_not_verified_by_what_nvcc_was_given(project):
    command = (
        "$CXX -fPIC -c work.cpp && $CUDACXX $CUDAFLAGS -O3 -Xcompiler=-fPIC -shared kernel.cu work.o -o libwork.so"
    )
    rest = '[matrix.archs]\none = "8.0"\n[matrix.flags]\ndebug = { cxx = ["-O3", "-g"] }'
    (variant,) = project.write({"kernel.cu": KERNEL}).host(rest, command=command)("run").variants.values()
    assert variant["status"] == "mismatch"
    assert variant["reason"] == "Asked for -O3 -g, but no C++ compile command had it; make the command use $CXXFLAGS."
