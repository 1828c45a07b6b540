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
archs = os.getenv("X_CUDA_ARCHS", "80;90")
flags = ["-gencode", "arch=compute_80,code=sm_80"]
setup(install_requires=["einops", "torch"])
"""
    recipe = init({"setup.py": TORCH + setup, "benchmarks/test_x.py": "def test_x(benchmark): pass"})
    assert recipe.project.env == {"X_FORCE_BUILD": "TRUE", "FORCE_CUDA": "1", "X_CUDA_ARCHS": "{archs_numbers}"}
    assert (recipe.environment.pip, recipe.bench.suite, len(recipe.matrix.archs)) == (["einops"], "benchmarks", 2)
    assert recipe.matrix.torch


def test_a_project_that_fixes_its_targets_is_not_asked_for_others(init):
    assert init({"setup.py": TORCH + 'flags = ["-gencode=arch=compute_80,code=sm_80"]'}).matrix.archs == {}


def test_a_pinned_torch_brings_its_cuda(init):
    recipe = init({"setup.py": TORCH, "pyproject.toml": '[build-system]\nrequires = ["torch == 2.8.0"]'})
    assert (recipe.matrix.torch, recipe.matrix.cuda) == (["2.8.0"], ["12.8"])


def test_cmake_switches_are_turned_on(init):
    recipe = init({"CMakeLists.txt": 'option(X_WITH_CUDA "" OFF)\nfind_package(Torch REQUIRED)'})
    assert (recipe.project.build, recipe.project.args) == ("cmake", ["-DX_WITH_CUDA=ON"])
    assert recipe.matrix.torch


def test_the_toolkits_libraries_that_are_named_are_asked_for(init):
    recipe = init({"CMakeLists.txt": "target_link_libraries(x CUDA::cublas)", "a.cuh": "#include <curand_kernel.h>"})
    assert recipe.environment.cuda_libraries == ["cublas", "curand"]


def test_nothing_is_overwritten_or_guessed(project, capsys):
    assert main(["init", str(project.path)]) == 2
    assert "no setup.py" in capsys.readouterr().err
    project.write({"Makefile": "all:", "buildmatrix.toml": "mine"})
    assert main(["init", str(project.path)]) == 2
    assert (project.path / "buildmatrix.toml").read_text() == "mine"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_build_files_saved_on_windows(init, project, encoding):
    makefile = "# caf\xe9\r\nFLAGS = -O2 \\\r\n  -arch=sm_70\r\n"
    (project.path / "Makefile").write_bytes(makefile.encode(encoding))
    assert init({}).project.args == ["FLAGS=-O2"]
