"""`init` goes by the code that is built and by the release's settings, and cites both."""

import re
import tomllib

import pytest
from projects import KERNEL

from buildmatrix.matrix.recipe_file import load_recipe
from buildmatrix.matrix.scaffold.recipe_text import recipe_text

TORCH = "import os, sys; from torch.utils.cpp_extension import CUDAExtension\n"
CMAKE = "project(x CXX CUDA)\n"
DROPPED = "int n = prop.clockRate;\n"
RELEASE = ".github/workflows/release.yml"
GUESS = {"ampere": "8.0", "wide": "8.0;9.0"}


class Written:
    def __init__(self, project, files):
        self._path = project.write({"kernel.cu": KERNEL} | files).path / "buildmatrix.toml"
        self.text = recipe_text(project.path)
        self.recipe = self._loaded(self.text)

    def _loaded(self, text):
        self._path.write_text(text)
        return load_recipe(self._path).recipe

    def comment_on(self, start):
        (line,) = (line for line in self.text.splitlines() if line.strip().startswith(start))
        return line.partition("  # ")[2]

    def with_the_offer(self):
        offer = r'(?m)^( *)# (?=impose_archs|\[matrix.archs|short =|[A-Z_]+ = |"-D)'
        return self._loaded(re.sub(offer, r"\1", self.text))


@pytest.fixture
def init(project):
    return lambda files: Written(project, files)


@pytest.mark.parametrize(
    ("condition", "cuda"),
    [
        ('os.getenv("X_EXTRA", "0") == "1"', "13.0"),
        ('"--extra" in sys.argv', "13.0"),
        ('has_flag("--extra", "X_EXTRA")', "13.0"),
        ("EXTRA", "13.0"),
        ('sys.platform == "win32" and anything()', "13.0"),
        ('os.getenv("X_EXTRA", "1") == "1"', "12.8"),
        ('os.getenv("WITH_CUDA")', "12.8"),
        ("not EXTRA", "12.8"),
        ("anything()", "12.8"),
    ],
)
@pytest.mark.parametrize("main", ['["kernel.cu"]', 'glob("*.cu")'])
def test_an_extension_that_is_off_does_not_choose_the_toolkit(init, condition, cuda, main):
    setup = f'EXTRA = bool(int(os.environ.get("X_EXTRA", "0")))\nCUDAExtension("a", {main})\n'
    setup += f'if {condition}:\n    CUDAExtension("b", ["extra/b.cu"])\n'
    written = init({"setup.py": TORCH + setup, "extra/b.cu": '#include "b.h"', "extra/b.h": "\n" + DROPPED})
    assert written.recipe.matrix.cuda == [cuda]
    assert ("extra/b.h:2 uses clockRate" in written.comment_on("cuda =")) == (cuda != "13.0")


@pytest.mark.parametrize(
    ("source", "cuda"),
    [
        (f"#if defined(X_USE_HIP)\n{DROPPED}#endif", "13.0"),
        (f"#ifndef USE_ROCM\n#else\n{DROPPED}#endif", "13.0"),
        (f"#if CUB_VERSION >= 200800\n#else\n{DROPPED}#endif", "13.0"),
        (f"#if 0\n#if A\n#endif\n{DROPPED}#endif", "13.0"),
        (f"/*\n{DROPPED}*/", "13.0"),
        (f"#if !defined(X_USE_HIP) && \\\n  !defined(_WIN32)\n{DROPPED}#endif", "12.9"),
        (f"#if defined(X_USE_HIP) || defined(X_FAST)\n{DROPPED}#endif", "12.9"),
        (f"#if CUDART_VERSION < 13000\n#endif\n{DROPPED}", "12.9"),
    ],
)
def test_only_a_call_that_is_compiled_chooses_the_toolkit(init, source, cuda):
    assert init({"CMakeLists.txt": CMAKE, "kernel.cu": source}).recipe.matrix.cuda == [cuda]


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": TORCH + 'if sys.platform == "darwin":\n    flags = ["-arch", "arm64", "-std=c++14"]'},
        {"setup.py": TORCH + 'print("try -gencode arch=compute_70,code=sm_70")'},
        {"CMakeLists.txt": CMAKE + "if(WIN32 AND FAST)\nset(CMAKE_CUDA_ARCHITECTURES 70)\nendif()"},
        {"Makefile": "ifeq ($(OS),Darwin)\nFLAGS = -arch=sm_70\nendif\nall:\n\tnvcc kernel.cu"},
    ],
)
def test_targets_for_another_platform_are_not_the_projects(init, files):
    written = init(files)
    assert (written.recipe.matrix.archs, written.recipe.project.impose_archs) == (GUESS, False)
    assert (written.recipe.matrix.cuda, written.recipe.matrix.flags) == (["13.0"], {})
    assert "These lists are a guess" in written.text


@pytest.mark.parametrize(
    ("files", "cuda", "place", "short"),
    [
        ({"setup.py": TORCH + 'f = ["-gencode=arch=compute_90a,code=sm_90a"]'}, "13.0", "setup.py:2", "9.0a"),
        ({"setup.py": TORCH + 'f = ["-gencode=arch=compute_70,code=sm_70"]'}, "12.8", "setup.py:2", "7.0"),
        ({"setup.py": TORCH + 'os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5;8.6"'}, "13.0", "setup.py:2", "8.6"),
        ({"setup.py": TORCH + 'f = [f"code=sm_{cc}" for cc in (75, 80)]'}, "13.0", "setup.py:2", "8.0"),
        ({"CMakeLists.txt": CMAKE + "set(CMAKE_CUDA_ARCHITECTURES 61 80)"}, "12.9", "CMakeLists.txt:2", "8.0"),
        ({"Makefile": "A = a \\\n b\nSM ?= 86\nall:\n\tnvcc -arch=sm_$(SM) kernel.cu"}, "13.0", "Makefile:3", "8.6"),
    ],
)
def test_a_projects_own_list_is_built_and_a_short_one_is_offered(init, files, cuda, place, short):
    written = init(files)
    assert (written.recipe.matrix.archs, written.recipe.project.impose_archs) == ({}, False)
    assert written.recipe.matrix.cuda == [cuda]
    assert f"own targets are built: {place}\n" in written.text
    cheap = written.with_the_offer()
    assert (cheap.matrix.archs, cheap.project.impose_archs) == ({"short": short}, True)


def test_a_cmake_project_is_built_as_it_ships_and_not_for_the_gpu_at_hand(init):
    top = 'project(x)\noption(X_CUDA "" OFF)\noption(X_NATIVE "" ON)\noption(X_STATIC "" OFF)\n'
    top += 'option(X_FFT "" OFF)\nif(X_FFT)\nadd_subdirectory(fft)\nendif()\nadd_subdirectory(x-${backend})'
    cuda = """if (X_NATIVE)
      set(CMAKE_CUDA_ARCHITECTURES native)
    else()
      if (CUDAToolkit_VERSION VERSION_LESS "13")
        list(APPEND CMAKE_CUDA_ARCHITECTURES 61-virtual)
      endif()
      list(APPEND CMAKE_CUDA_ARCHITECTURES 86-real)
    endif()
    if (X_STATIC)
      target_link_libraries(x CUDA::cublas_static)
    else()
      target_link_libraries(x CUDA::cublas)
    endif()"""
    others = {f"{folder}/CMakeLists.txt": "link_libraries(CUDA::cufft)" for folder in ("fft", "x-hip")}
    written = init({"CMakeLists.txt": top, "x-cuda/CMakeLists.txt": cuda, "fft/a.cu": DROPPED} | others)
    recipe = written.recipe
    assert (recipe.project.args, recipe.matrix.archs) == (["-DX_CUDA=ON", "-DX_NATIVE=OFF"], {})
    assert (recipe.matrix.cuda, recipe.environment.cuda_libraries) == (["13.0"], ["cublas"])
    assert written.comment_on('"-DX_NATIVE') == "CMakeLists.txt:3"
    assert written.comment_on('"cublas"') == "x-cuda/CMakeLists.txt:12"
    assert "own targets are built: x-cuda/CMakeLists.txt:7\n" in written.text


def test_a_variable_for_targets_is_found_in_a_helper_with_its_default_below(init):
    helper = 'def archs():\n    archs = os.getenv("X_CUDA_ARCHS")\n    if archs is None:\n        archs = "75;90"'
    written = init({"setup.py": TORCH + "from tools import gpus", "tools/gpus.py": helper})
    assert (written.recipe.project.env, written.recipe.matrix.archs) == ({}, {})
    assert written.comment_on("# X_CUDA_ARCHS") == "tools/gpus.py:2"
    cheap = written.with_the_offer()
    assert (cheap.project.env, cheap.project.impose_archs) == ({"X_CUDA_ARCHS": "{archs_numbers}"}, False)


def test_a_project_that_must_see_a_gpu_is_given_its_own_list(init):
    setup = 'if torch.cuda.is_available():\n    CUDAExtension("a", [], ["-gencode=arch=compute_86,code=sm_86"])'
    recipe = init({"setup.py": TORCH + setup}).recipe
    assert (recipe.matrix.archs, recipe.project.impose_archs) == ({"own": "8.6"}, False)


SWITCHES = "".join(f'os.getenv("{name}", "0")\n' for name in ("FORCE_CUDA", "FORCE_ONLY_CUDA", "SKIP_CUDA_BUILD"))


@pytest.mark.parametrize(
    ("job", "name", "place"),
    [
        ("", "FORCE_CUDA", "setup.py:2"),
        ("run: SKIP_CUDA_BUILD=1 make sdist\nrun: FORCE_CUDA=1 make wheel", "FORCE_CUDA", f"{RELEASE}:2"),
        ("env:\n  FORCE_ONLY_CUDA: '1'", "FORCE_ONLY_CUDA", f"{RELEASE}:2"),
    ],
)
def test_the_switch_is_the_release_jobs_or_else_the_one_that_builds_most(init, job, name, place):
    written = init({"setup.py": TORCH + SWITCHES, RELEASE: job})
    assert (written.recipe.project.env, written.comment_on(name)) == ({name: "1"}, place)


def test_the_release_gives_the_toolkit_torch_and_the_list_for_that_toolkit(init):
    job = "torch-version: [2.8.0]\ncuda:\n  - cu126\n  - cu128\nrun: . ci/${{ matrix.cuda }}-${{ runner.os }}.sh"
    lists = {"cu126-Linux": "6.0;8.0", "cu128-Linux": "7.0 9.0+PTX", "cu128-Windows": "8.6"}
    scripts = {f"ci/{name}.sh": f'#!/bin/sh\nexport TORCH_CUDA_ARCH_LIST="{text}"' for name, text in lists.items()}
    written = init({"setup.py": TORCH, RELEASE: job} | scripts)
    matrix = written.recipe.matrix
    assert (matrix.cuda, matrix.torch, matrix.archs) == (["12.8"], ["2.8.0"], {"release": "7.0;9.0+PTX"})
    assert written.comment_on("release =") == "ci/cu128-Linux.sh:2"
    assert "other lists:\n#   6.0;8.0 (ci/cu126-Linux.sh:2)\n[matrix.archs]" in written.text


BY_STEP = """TORCH_CUDA_ARCH_LIST: ${{ inputs.gpu && '7.5' || '' }}
- if: inputs.cuda >= 130
  run: echo "TORCH_CUDA_ARCH_LIST=$TORCH_CUDA_ARCH_LIST 12.0" >> $GITHUB_ENV
"""
BY_MACHINE = """if [ "$(uname -m)" = "aarch64" ]; then
  list="9.0"
else
  list="8.0"
  [[ $CUDA == 13.* ]] && list="$list;12.0"
fi
TORCH_CUDA_ARCH_LIST=$list pip wheel ."""


@pytest.mark.parametrize(
    ("files", "cuda", "archs"),
    [
        ({"Dockerfile": "ENV TORCH_CUDA_ARCH_LIST 7.5 8.6"}, "13.0", "7.5;8.6"),
        ({"Dockerfile": 'ARG TORCH_CUDA_ARCH_LIST="7.0;8.6"'}, "12.8", "7.0;8.6"),
        ({"pyproject.toml": '[tool.cibuildwheel]\nenvironment = { TORCH_CUDA_ARCH_LIST = "8.9" }'}, "13.0", "8.9"),
        ({RELEASE: "gpus: '8.6'\nenv:\n  TORCH_CUDA_ARCH_LIST: ${{ matrix.gpus }}"}, "13.0", "8.6"),
        ({RELEASE: BY_STEP}, "13.0", "7.5;12.0"),
        ({RELEASE: "run: ./wheel.sh", "wheel.sh": BY_MACHINE}, "13.0", "8.0;12.0"),
        ({RELEASE: "- if: runner.os == 'Windows'\n  run: TORCH_CUDA_ARCH_LIST=8.6 make\n"}, "13.0", None),
        ({".github/workflows/ci.yml": "run: TORCH_CUDA_ARCH_LIST=8.6 pytest"}, "13.0", None),
    ],
)
def test_where_a_release_names_its_list(init, files, cuda, archs):
    matrix = init({"setup.py": TORCH} | files).recipe.matrix
    assert (matrix.cuda, matrix.archs) == ([cuda], {"release": archs} if archs else GUESS)


@pytest.mark.parametrize(
    ("given", "args", "archs"),
    [
        ("CMAKE_CUDA_ARCHITECTURES='80-real;90'", [], {"release": "8.0;9.0+PTX"}),
        ("CMAKE_CUDA_ARCHITECTURES=all-major", ["-DCMAKE_CUDA_ARCHITECTURES=all-major"], {}),
        ("X_CUDA_ARCHS='8.0;9.0'", ["-DX_CUDA_ARCHS={archs}"], {"release": "8.0;9.0"}),
        ("X_CUDA_ARCHS='80;90'", ["-DX_CUDA_ARCHS=80;90"], {}),
    ],
)
def test_a_releases_list_for_cmake_is_passed_as_it_is_if_only_the_project_can_read_it(init, given, args, archs):
    own = 'set(X_CUDA_ARCHS "7.5;8.0" CACHE STRING "")' if given.startswith("X_") else ""
    recipe = init({"CMakeLists.txt": CMAKE + own, RELEASE: f"run: cmake -D{given} ."}).recipe
    assert (recipe.project.args, recipe.matrix.archs) == (args, archs)


def test_a_list_that_cannot_be_followed_to_the_build_is_only_listed(init):
    written = init({"CMakeLists.txt": CMAKE, RELEASE: "env:\n  MY_CUDA_ARCHS: 75;90"})
    assert written.recipe.matrix.archs == GUESS
    assert f"#   MY_CUDA_ARCHS=75;90 ({RELEASE}:2)\n" in written.text


def test_a_switch_that_the_wheels_settings_turn_off_is_turned_on(init):
    tables = '[build-system]\nbuild-backend = "scikit_build_core.build"\n[tool.scikit-build.cmake.define]\n'
    files = {"CMakeLists.txt": 'option(USE_GPU "" ON)', "pyproject.toml": tables + "USE_GPU = false"}
    assert init(files).recipe.project.env == {"CMAKE_ARGS": "-DUSE_GPU=ON"}


def test_the_folder_with_the_kernels_is_chosen_and_the_others_are_listed(init):
    files = {f"{folder}/CMakeLists.txt": CMAKE for folder in ("bindings", "core", "examples")}
    top = {"CMakeLists.txt": 'project(cpu CXX)\nset(NVCC_WARNINGS "")\nadd_subdirectory(${OTHER_DIR})'}
    written = init(files | top | {"core/a.cu": KERNEL, "core/b.cu": KERNEL})
    assert written.recipe.project.args == ["-Score"]
    assert re.findall(r"(?m)^#   (.*)", written.text) == ["bindings (bindings/CMakeLists.txt:1)"]


def test_a_build_that_leaves_out_most_kernels_says_so(init):
    files = {"x/timer.py": "torch.utils.cpp_extension.load('t', ['t.cu'])", "x/t.cu": KERNEL, "src/a.cu": KERNEL}
    text = init(files | {"aot/pyproject.toml": '[build-system]\nbackend-path = ["."]'}).text
    assert "only 1 of the project's 3 .cu files" in text
    assert "#   aot (aot/pyproject.toml:2)\n" in text


def test_a_projects_names_stay_text_in_comments(init):
    name = "a\n[gate]\x1b\x7f.cu"
    written = init({"CMakeLists.txt": CMAKE, name: DROPPED})
    assert "gate" not in tomllib.loads(written.text)
    assert written.comment_on("cuda =").startswith(r"a\n[gate]\x1b\x7f.cu:1 uses")
