import pytest
from projects import KERNEL

from buildmatrix import main
from buildmatrix.matrix.recipe_file import load_recipe

TORCH = "from torch.utils.cpp_extension import CUDAExtension\nimport os\n"


@pytest.fixture
def init(project):
    def run(files):
        project.write({"kernel.cu": KERNEL} | files)
        assert main(["init", str(project.path)]) == 0
        return load_recipe(project.path / "buildmatrix.toml").recipe

    return run


def test_setup_py_with_its_own_variables_and_a_suite(init):
    setup = """
os.getenv("X_FORCE_BUILD", "FALSE") == "TRUE"
os.environ.get("FORCE_CUDA")
archs = os.getenv("X_CUDA_ARCHS").split(";")
setup(install_requires=["einops", "torch"])
"""
    recipe = init({"setup.py": TORCH + setup, "benchmarks/test_x.py": "def test_x(benchmark): pass"})
    assert recipe.project.env == {"X_FORCE_BUILD": "TRUE", "FORCE_CUDA": "1", "X_CUDA_ARCHS": "{archs_numbers}"}
    assert (recipe.environment.pip, recipe.bench.suite, len(recipe.matrix.archs)) == (["einops"], "benchmarks", 2)
    assert recipe.matrix.torch


@pytest.mark.parametrize(
    ("line", "env"),
    [
        ('os.getenv("X_KEEP_CUDA_BUILD", "FALSE") == "TRUE"', {"X_KEEP_CUDA_BUILD": "TRUE"}),
        ('os.environ.get("X_CUDA_EXT", "no").lower() in ("yes", "y")', {"X_CUDA_EXT": "yes"}),
        ('check_env_flag("USE_CUDA")', {"USE_CUDA": "1"}),
        ('os.getenv("X_SKIP_CUDA_BUILD", "TRUE")', {"X_SKIP_CUDA_BUILD": "FALSE"}),
        ('os.getenv("X_TARGET_DEVICE", "cpu")', {"X_TARGET_DEVICE": "cuda"}),
        ('os.getenv("X_SKIP_CUDA_BUILD", "FALSE"); os.getenv("USE_CUDA", "1")', {}),
        ('os.getenv("GPU_ARCHS", "native").split(";")', {}),
        ('"sm_" + os.getenv("CUDA_ARCH", "80")', {}),
        ('# os.getenv("FORCE_CUDA")', {}),
    ],
)
def test_only_the_variables_that_need_setting_are_set(init, line, env):
    assert init({"setup.py": TORCH + line}).project.env == env


@pytest.mark.parametrize(
    ("standard", "torch", "added"), [(20, "2.14.1", []), (17, "2.13.0", []), (14, "2.13.0", ["-std=c++17"])]
)
def test_torch_fits_the_projects_standard(init, standard, torch, added):
    matrix = init({"setup.py": f'{TORCH}flags = ["-std=c++{standard}"]'}).matrix
    assert (matrix.torch, [flag for flags in matrix.flags.values() for flag in flags.nvcc]) == ([torch], added)


def test_what_a_project_needs_only_to_run_is_not_installed_for_its_build(init):
    setup = f'{TORCH}import yaml, stranger\nsetup(install_requires=["transformers"], setup_requires=["ninja"])'
    assert init({"setup.py": setup}).environment.pip == ["pyyaml", "ninja"]


def test_a_wheels_cmake_gets_its_backend_and_its_list(init):
    cmake = 'set(X_BACKEND "cpu" CACHE STRING "cpu or cuda")\nset(COMPUTE_CAPABILITY "" CACHE STRING "")'
    cmake += "\nforeach(each ${COMPUTE_CAPABILITY})\nendforeach()"
    backend = '[build-system]\nbuild-backend = "scikit_build_core.build"'
    project = init({"CMakeLists.txt": cmake, "pyproject.toml": backend}).project
    assert project.env == {"CMAKE_ARGS": "-DX_BACKEND=cuda -DCOMPUTE_CAPABILITY={archs_numbers}"}


def test_a_makefile_is_pointed_at_the_variants_toolkit_and_has_cuda_turned_on(init):
    makefile = (
        "GPU=0\nCUDAPATH ?= /usr/local/cuda\nCUDA_HOME ?= /usr\nifeq ($(GPU), 1)\nNVCC = /opt/cuda/bin/nvcc\nendif"
    )
    assert init({"Makefile": makefile}).project.args == ["CUDAPATH=$(CUDA_HOME)", "NVCC=nvcc", "GPU=1"]


def test_modules_that_compile_as_they_are_imported_are_the_build(init):
    eager = "from torch.utils.cpp_extension import load as jit\nimport einops\nops = jit('a', ['a.cu'])"
    lazy = "from torch.utils import cpp_extension as jit\ndef get(verbose=False):\n    jit.load('b', [])"
    recipe = init({"op/a.py": eager, "op/b.py": lazy, "tests/test_c.py": eager, "Makefile": "docs:"})
    assert (recipe.project.build, recipe.project.load) == ("import", "op.a, op.b:get")
    assert (recipe.environment.pip, recipe.matrix.torch) == (["einops"], ["2.14.1"])


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"ext/setup.py": TORCH}, {"source": "ext", "build": "setuptools"}),
        ({"ext/setup.py": TORCH + "k = '../k.cu'"}, {"command": "cd ext && python3 setup.py build_ext --inplace"}),
        ({"ext/setup.py": TORCH, "ext/ops.py": "torch.utils.cpp_extension.load()"}, {"source": "ext"}),
        (
            {"lib/ops/__init__.py": "torch.utils.cpp_extension.load()"},
            {"load": "ops", "env": {"PYTHONPATH": "lib"}},
        ),
        ({"src/CMakeLists.txt": "project(x CUDA)"}, {"build": "cmake", "args": ["-Ssrc"]}),
    ],
)
def test_a_build_in_a_subfolder_is_found(init, files, keys):
    assert init(files).project.model_dump(include=set(keys)) == keys


@pytest.mark.parametrize(("guard", "cuda"), [("", "12.9"), ("#if CUDART_VERSION < 13000\n", "13.0")])
def test_code_that_the_newest_toolkit_refuses_gets_an_older_one(init, guard, cuda):
    assert init({"Makefile": "all:\n\tnvcc a.cu", "a.cu": guard + "int n = prop.clockRate;"}).matrix.cuda == [cuda]


def test_cuda_in_files_that_are_not_named_cu_is_found(project):
    project.write({"CMakeLists.txt": "project(x LANGUAGES CXX CUDA)", "kernel.cpp": KERNEL})
    assert main(["init", str(project.path)]) == 0
    assert load_recipe(project.path / "buildmatrix.toml").recipe.matrix.archs


def test_a_pinned_torch_brings_its_cuda(init):
    recipe = init({"setup.py": TORCH, "pyproject.toml": '[build-system]\nrequires = ["torch == 2.8.0"]'})
    assert (recipe.matrix.torch, recipe.matrix.cuda) == (["2.8.0"], ["12.8"])


def test_cmake_switches_are_turned_on(init):
    recipe = init({"CMakeLists.txt": 'option(X_WITH_CUDA "" OFF)\nfind_package(Torch REQUIRED)'})
    assert (recipe.project.build, recipe.project.args) == ("cmake", ["-DX_WITH_CUDA=ON"])
    assert recipe.matrix.torch


def test_the_toolkits_libraries_that_are_named_are_asked_for(init):
    files = {"kernel.cu": '#include "a.cuh"', "a.cuh": "#include <curand_kernel.h>", "unused.h": "#include <cufft.h>"}
    recipe = init(files | {"CMakeLists.txt": "target_link_libraries(x CUDA::cublas)"})
    assert recipe.environment.cuda_libraries == ["cublas", "curand"]


def test_nothing_is_overwritten_or_guessed(project, capsys):
    assert main(["init", str(project.path)]) == 2
    assert "no setup.py" in capsys.readouterr().err
    project.write({"Makefile": "all:", "buildmatrix.toml": "mine"})
    assert main(["init", str(project.path)]) == 2
    assert (project.path / "buildmatrix.toml").read_text() == "mine"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_build_files_saved_on_windows(init, project, encoding):
    makefile = "# caf\xe9\r\nNVCC = \\\r\n  /opt/cuda/bin/nvcc\r\n"
    (project.path / "Makefile").write_bytes(makefile.encode(encoding))
    assert init({}).project.args == ["NVCC=nvcc"]
