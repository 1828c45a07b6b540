"""What is withheld from a project to see its own settings, and the lists that no build reads."""

from dataclasses import replace

import pytest

from buildmatrix.execute.job import make_job
from buildmatrix.execute.own_settings.lists_elsewhere import lists_set_elsewhere, statements_in
from buildmatrix.execute.own_settings.withholding import Withholding, names_set_by
from buildmatrix.execute.source import Snapshot
from buildmatrix.matrix.archs import parse_archs
from buildmatrix.matrix.plan import Host, make_plan
from buildmatrix.matrix.recipe_file import load_recipe
from buildmatrix.worker.building.cmake_inquiry import packages_by_target


@pytest.fixture
def job_of(project):
    def make(command=None, rest=""):
        file = load_recipe(project.recipe(command, f'{rest}\n[matrix.archs]\na = "8.0"').path / "buildmatrix.toml")
        return make_job(file, make_plan(file, Host()).baseline, Snapshot.of_copy(project.path, ""))

    return make


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("ARCHS={archs} make -j2", "make -j2"),
        ('export ARCHS="{archs}" && make', "true && make"),
        ("cmake -DGPUS='{archs_cmake}' -DA=1 . && make", "cmake -DA=1 . && make"),
        ("./build.sh --archs {archs} --fast", "./build.sh --fast"),
    ],
)
def test_a_command_is_not_handed_the_list(job_of, command, own):
    assert Withholding().applied_to(job_of(command)).spec.command.split() == own.split()


def test_the_recipes_values_are_withheld_by_name_wherever_they_stand(job_of):
    job = job_of(
        rest='build = "cmake"\nimpose_archs = true\nargs = ["-Ssrc", "-D", "A=1", "-DB:BOOL=ON", "-DC={archs}"]\n'
        'env = { CMAKE_ARGS = "-DD=1 -DE={archs_cmake}", F = "2", NVCC = "nvcc" }'
    )
    assert sorted(names_set_by(job)) == ["A", "B", "D", "F"]
    own = Withholding().applied_to(job).spec
    assert (own.args, own.env["CMAKE_ARGS"].split()) == (["-Ssrc", "-DA=1", "-DB:BOOL=ON"], ["-DD=1"])
    assert (own.gencode, own.gpus, own.impose_archs, own.withheld) == (
        [],
        {},
        False,
        ["build type", "compiler", "gpus"],
    )
    bare = Withholding(names=frozenset("ADF")).applied_to(job).spec
    assert (bare.args, sorted(bare.env)) == (["-Ssrc", "-DB:BOOL=ON"], ["CMAKE_ARGS", "NVCC"])


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('ENV TORCH_CUDA_ARCH_LIST="7.5;8.0+PTX" MAX_JOBS=80', [(1, "7.5 8.0+ptx")]),
        ("ENV TORCH_CUDA_ARCH_LIST 7.5 8.0", [(1, "7.5 8.0")]),
        ("ARG torch_cuda_arch_list='7.0 7.5'\nARG CUDA=12.0", [(1, "7.0 7.5")]),
        ("RUN cmake -DCMAKE_CUDA_ARCHITECTURES=all-major -DJOBS=80 ..", [(1, "all-major")]),
        ("env:\n  CUDAARCHS: >-\n    75-real;\n    90a\n  PYTHON: 3.7", [(2, "75-real 90a")]),
        ("gpus:\n- '7.5'\n- '8.0'\nenv:\n  TORCH_CUDA_ARCH_LIST: ${{ matrix.gpus }}", [(1, "7.5 8.0")]),
        ('environment = { TORCH_CUDA_ARCH_LIST = "Ampere" }', [(1, "ampere")]),
        ('os.environ["TORCH_CUDA_ARCH_LIST"] = "8.6"', [(1, "8.6")]),
        ('run: make SMS="75 80"', [(1, "75 80")]),
        ("gpu:\n- sm_75\n- sm_80", [(1, "sm_75 sm_80")]),
        ("ARG COMPUTE=75\nARG RETRIES=50\ncuda: [12.0, 12.1]\ntimeout-minutes: 90", [(1, "75")]),
        ("# TORCH_CUDA_ARCH_LIST=7.5\narch: [x86_64, aarch64]\narchive: 7.5\nresearch=80", []),
    ],
)
def test_lists_are_found_as_people_write_them(text, found):
    assert [(each.line, " ".join(each.items)) for each in statements_in("file", text, (), ["COMPUTE"])] == found


@pytest.mark.parametrize(
    ("edits", "recipe_list", "places"),
    [
        ({"Dockerfile": 'FROM new\nENV TORCH_CUDA_ARCH_LIST="8.0 7.5"\n'}, "7.5;8.0", []),
        ({"Dockerfile": "FROM old\n", "ci.sh": "export TORCH_CUDA_ARCH_LIST='7.5;8.0'\n"}, "7.5;8.0", []),
        ({"README.md": "TORCH_CUDA_ARCH_LIST=9.0", "build.sh": "ARCHS=90"}, "7.5;8.0", []),
        ({"Dockerfile": 'FROM old\n\nENV TORCH_CUDA_ARCH_LIST="8.0"\n'}, "7.5;8.0", [("Dockerfile", 3)]),
        ({"Dockerfile": 'FROM old\n\nENV TORCH_CUDA_ARCH_LIST="8.0"\n'}, "8.0", []),
        ({"Dockerfile": 'FROM old\nENV TORCH_CUDA_ARCH_LIST="7.5;8.0+PTX"\n'}, "7.5;8.0", [("Dockerfile", 2)]),
        ({"Dockerfile": "FROM old\n"}, "7.5;8.0", [("Dockerfile", 2)]),
        ({"demo/Makefile": "ARCH = sm_90"}, "7.5;8.0", []),
        ({"release/Makefile": "export CUDAARCHS = 90"}, "7.5;8.0", [("release/Makefile", 1)]),
        ({"pyproject.toml": 'environment = "CUDAARCHS=90"'}, "7.5;8.0", [("pyproject.toml", 1)]),
    ],
)
def test_only_a_list_that_changes_out_of_sight_is_unchecked(project, job_of, edits, recipe_list, places):
    job = job_of("sh build.sh")
    base = project.write({"Dockerfile": 'FROM old\nENV TORCH_CUDA_ARCH_LIST="7.5;8.0"\n'}).commit()
    jobs = [replace(job, variant=replace(job.variant, targets=parse_archs(each))) for each in ("7.5;8.0", recipe_list)]
    path, read = project.write(edits).path.resolve(), ["build.sh", "pyproject.toml"]
    unseen = lists_set_elsewhere(path, path, (base, None), {"a": tuple(jobs)}, read)
    assert [(change.file, change.line) for change in unseen] == places


RELEASE_JOBS = "- cuda: {}\n  archs: '{}'\n- cuda: {}\n  archs: '{}'\nFORCE_CUDA: '{}'\n"


@pytest.mark.parametrize(
    ("values", "lines"),
    [
        ((12, "7.5", 13, "7.0 7.5", 1), [2, 4]),
        ((13, "7.5", 12, "7.0 7.5", 1), []),
        ((12, "7.5", 13, "7.5", 1), [2]),
        ((12, "7.0 7.5", 13, "7.5", 0), [5]),
    ],
)
def test_lists_that_change_places_and_a_switch_that_goes_off_are_unchecked(project, job_of, values, lines):
    job = job_of("sh build.sh", 'env = { FORCE_CUDA = "1" }')
    base = project.write({"release.yml": RELEASE_JOBS.format(12, "7.0 7.5", 13, "7.5", 1)}).commit()
    path = project.write({"release.yml": RELEASE_JOBS.format(*values)}).path.resolve()
    assert [change.line for change in lists_set_elsewhere(path, path, (base, None), {"a": (job, job)}, [])] == lines


def test_a_number_that_follows_an_option_is_the_recipes_value(job_of):
    job = job_of("./build.sh --archs '75 80' --fast all")
    assert Withholding(names=frozenset(names_set_by(job))).applied_to(job).spec.command.split()[1:] == ["--fast", "all"]


def test_a_package_is_blamed_only_for_the_targets_that_it_named_first():
    torch = "/p/CMakeLists.txt;/t/Torch/TorchConfig.cmake;/t/Caffe2/Caffe2Config.cmake;/t/Caffe2/public/cuda.cmake"
    log = f"CMAKE_CUDA_ARCHITECTURES\t/p/CMakeLists.txt\t80-real\nCMAKE_CUDA_FLAGS\t{torch}\tcode=sm_50 code=sm_80\n"
    assert packages_by_target(log) == {"sm_50": "Torch"}
