"""The gate sees the settings that the recipe or buildmatrix replaces, with real compilers and build systems."""

import pytest
from projects import KERNEL, SUITE, WORK, buildmatrix

CHEAP = '[matrix.archs]\nampere = "8.0"\n[gate]\nbuild_time = "900%"\n'
MAKEFILE = """\
ARCHS ?= {}
GENCODE = $(foreach arch,$(subst ;, ,$(ARCHS)),-gencode arch=compute_$(arch),code=sm_$(arch))
libwork.so: kernel.cu
\tnvcc $(GENCODE) -cudart=shared -Xcompiler=-fPIC -shared kernel.cu -o $@
"""
HOST_CMAKE = """\
cmake_minimum_required(VERSION 3.20)
project(work CXX)
option(COVERAGE "" OFF)
{}
add_library(work SHARED work.cpp)
set_target_properties(work PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${{CMAKE_SOURCE_DIR}})
"""
DEFAULT_TYPE = "if(NOT CMAKE_BUILD_TYPE)\n  set(CMAKE_BUILD_TYPE {})\nendif()\n"
COVERAGE = "if(COVERAGE)\n  set(CMAKE_BUILD_TYPE Debug)\nendif()\n"
CUDA_CMAKE = """\
cmake_minimum_required(VERSION 3.20)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES {})
endif()
project(work CUDA)
{}
add_library(work SHARED kernel.cu)
"""
FIND_PACKAGE = "find_package(Tensors PATHS ${CMAKE_SOURCE_DIR}/deps NO_DEFAULT_PATH)"
PACKAGE = """\
set(CMAKE_CUDA_ARCHITECTURES OFF)
string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_{0},code=sm_{0}")
"""


def failing(result):
    return {(d["metric"], d["name"]) for d in result.json["deltas"] if d["over_budget"]}


def cuda_project(project, settings, archs="75 80"):
    project.write({"kernel.cu": KERNEL, "Makefile": MAKEFILE.format(archs)})
    project.recipe(None, f'build = "make"\n{settings}\n{CHEAP}').commit()
    return project


@pytest.mark.parametrize(
    "settings", ["impose_archs = true", 'args = ["ARCHS={archs_numbers}"]', 'env = { ARCHS = "80" }']
)
def test_a_gpu_that_the_projects_own_list_loses_fails_whatever_replaces_that_list(project, settings):
    result = cuda_project(project, settings).write({"Makefile": MAKEFILE.format("80")})("gate", "--base", "main")
    assert (result.code, failing(result)) == (1, {("coverage", "T4")}), result.err
    assert "The project's targets lose sm_75; that comes from Makefile:1." in result.findings
    assert 0 < result.err.index("no target for T4 (7.5)") < result.err.index("Building")


def test_a_value_that_head_adds_to_the_recipe_does_not_hide_its_new_default(project):
    project.recipe(None, 'build = "make"\n[gate]\nbuild_time = "900%"\n')
    project.write({"kernel.cu": KERNEL, "Makefile": MAKEFILE.format("75 80")}).commit()
    project.recipe(None, 'build = "make"\nargs = ["ARCHS=75 80"]\n[gate]\nbuild_time = "900%"\n')
    result = project.write({"Makefile": MAKEFILE.format("80")})("gate", "--base", "main")
    assert (result.code, failing(result)) == (1, {("coverage", "T4")}), result.err


@pytest.mark.parametrize("how", ["moved", "switched off"])
def test_a_kernel_whose_source_is_only_moved_or_switched_off_has_left_the_build(project, how):
    script = "echo '#define WITH {}' > config.h\nnvcc -arch=sm_80 -cudart=shared -Xcompiler=-fPIC -shared {} -o lib.so"
    extra = f'#include "config.h"\n#if WITH\n{KERNEL.replace("scale", "quantise")}\n#endif\n'
    project.write({"kernel.cu": KERNEL, "extra.cu": extra, "build.sh": script.format(1, "kernel.cu extra.cu")})
    project.recipe("sh build.sh", '[gate]\nbuild_time = "900%"\n').commit()
    if how == "moved":
        project.git("mv", "extra.cu", "quantise.cu")
    project.write(
        {"build.sh": script.format(1, "kernel.cu") if how == "moved" else script.format(0, "kernel.cu extra.cu")}
    )
    result = project("gate", "--base", "main")
    assert [(each["kind"], each["fails"]) for each in result.json["hazards"]] == [("lost_kernel", True)], result.err


def test_a_longer_own_list_is_judged_for_size_and_an_edit_that_asks_the_same_keeps_the_cheap_build(project, backend):
    cuda_project(project, "impose_archs = true")
    harmless = project.write({"Makefile": MAKEFILE.format("80 75") + "# sorted\n"})(
        "gate", "--base", "main", backend=backend
    )
    assert (harmless.json["verdict"], list(harmless.variants)) == ("pass", ["ampere"]), harmless.findings
    longer = project.write({"Makefile": MAKEFILE.format("75 80 86 89 90 100 120")})(
        "gate", "--base", "main", backend=backend
    )
    assert (longer.code, longer.delta("size", "total", "own")["over_budget"]) == (1, True)
    assert longer.delta("size", "total", "ampere")["verdict"] == "same"


def test_an_edit_of_a_kernel_or_a_readme_takes_no_dry_run_once_the_base_has_had_its_own(project):
    cuda_project(project, "impose_archs = true")
    project.write({"kernel.cu": KERNEL.replace("2", "3")})("gate", "--base", "main")
    result = project.write({"kernel.cu": KERNEL.replace("2", "4")})("gate", "--base", "main")
    assert result.json["verdict"] == "pass"
    assert "Reading the build settings" not in result.err


def test_a_list_that_this_toolkit_cannot_build_still_shows_a_lost_gpu_and_is_otherwise_unchecked(project):
    cuda_project(project, "impose_archs = true", archs="60 75 80")
    lost = project.write({"Makefile": MAKEFILE.format("60 80")})("gate", "--base", "main")
    assert (lost.code, failing(lost)) == (1, {("coverage", "T4")})
    grown = project.write({"Makefile": MAKEFILE.format("60 75 80 90")})("gate", "--base", "main")
    assert (grown.code, grown.json["verdict"]) == (0, "inconclusive")
    assert "The project's own settings cannot be built here" in grown.findings


def test_bisect_and_track_name_the_commit_that_drops_a_target_which_the_recipe_replaces(project, tmp_path):
    cuda_project(project, "impose_archs = true")
    good = project.git("rev-parse", "HEAD")
    assert project("track", "--history", tmp_path / "history").code == 0
    culprit = project.write({"Makefile": MAKEFILE.format("80")}).commit("Drop Turing")
    project.write({"README.md": "Kernels"}).commit()
    found = project("bisect", "--good", good, "--bad", "main", "--metric", "size")
    assert [each["commit"] for each in found.json["culprits"]] == [culprit], found.out
    night = project("track", "--history", tmp_path / "history")
    assert night.code == 1
    assert ("coverage", "T4", culprit) in [(s["metric"], s["name"], s["commit"]) for s in night.json["signals"]]
    project.write({"README.md": "More kernels"}).commit()
    assert project("track", "--history", tmp_path / "history").code == 0


def test_a_list_in_a_workflow_is_unchecked_until_the_recipe_changes_with_it(project):
    workflow = "jobs:\n  wheels:\n    env:\n      TORCH_CUDA_ARCH_LIST: {}\n"
    project.write({".github/workflows/release.yml": workflow.format('"8.0"')})
    cuda_project(project, "impose_archs = true")
    result = project.write({".github/workflows/release.yml": workflow.format('"9.0"')})(
        "gate", "--base", "main", "--strict"
    )
    assert (result.code, [each["name"] for each in result.json["unchecked"]]) == (
        5,
        [".github/workflows/release.yml:4"],
    )
    assert "keep it under [matrix.archs] too" in result.findings
    project.recipe(None, f'build = "make"\nimpose_archs = true\n{CHEAP.replace("8.0", "9.0")}')
    both = project("gate", "--base", "main")
    assert (both.code, both.json["unchecked"]) == (1, [])


def test_a_list_that_head_reads_is_not_called_unread_because_the_base_is_broken(project):
    project.write({"kernel.cu": KERNEL, "Makefile": MAKEFILE.format("75") + "$(error broken)\n"})
    project.recipe(None, 'build = "make"').commit()
    result = project.write({"Makefile": MAKEFILE.format("90")})("gate", "--base", "main")
    assert "the base has no working build" in result.findings and "no build reads it" not in result.findings


def test_a_kernel_that_leaves_the_build_fails_unless_its_source_has_changed(project, backend):
    makefile = """\
    libwork.so: kernel.o {}
    \tnvcc -cudart=shared -shared $^ -o $@
    kernel.o: kernel.cu
    \tnvcc -gencode arch=compute_90,code=sm_90 -Xcompiler=-fPIC -c $<
    fp4.o: fp4.cu
    \tnvcc -gencode arch=compute_120a,code=sm_120a -Xcompiler=-fPIC -c $<
    stub.o: stub.cpp
    \t$(CXX) -fPIC -c $<
    """
    sources = {"kernel.cu": KERNEL, "fp4.cu": '#include "fp4.cuh"\n', "fp4.cuh": KERNEL.replace("scale", "quantise")}
    project.write(sources | {"stub.cpp": "void quantise(float*) {}\n", "Makefile": makefile.format("fp4.o")})
    project.recipe(None, 'build = "make"\n[gate]\nbuild_time = "900%"\n').commit()

    result = project.write({"Makefile": makefile.format("stub.o")})("gate", "--base", "main", backend=backend)
    (hazard,) = result.json["hazards"]
    assert (result.code, hazard["kind"], hazard["kernels"]) == (1, "lost_kernel", ["quantise(float*)"])
    assert "fp4.cu and all that it includes are unchanged" in hazard["message"]
    assert "H100 (9.0) gains" not in result.findings

    deleted = project.write({"fp4.cuh": "\n"})("gate", "--base", "main", backend=backend)
    assert [(each["kind"], each["fails"]) for each in deleted.json["hazards"]] == [("lost_kernel", False)]


def test_cmakes_build_type_is_what_cmake_says_in_a_gate_and_a_bisection(project):
    work = WORK.replace("x = x * 3 + 1;", "x = step(step(step(x)));").replace(
        'extern "C"', 'static inline unsigned long step(unsigned long x) { return x + 1; }\nextern "C"'
    )
    project.write({"work.cpp": work, "suite/test_work.py": SUITE})
    project.write({"CMakeLists.txt": HOST_CMAKE.format(DEFAULT_TYPE.format("Release"))})
    project.recipe(None, 'build = "cmake"\n[bench]\nsuite = "suite"\n[gate]\nruntime = "50%"\n').commit()

    project.write({"CMakeLists.txt": HOST_CMAKE.format(COVERAGE + DEFAULT_TYPE.format("Release"))})
    switched_off = project("gate", "--base", "main")
    assert (switched_off.code, list(switched_off.variants)) == (0, ["default"])

    good = project.commit()
    project.write({"CMakeLists.txt": HOST_CMAKE.format(COVERAGE + DEFAULT_TYPE.format("Debug"))})
    debug = project("gate", "--base", "main")
    assert (debug.code, debug.delta("runtime", variant="own")["over_budget"]) == (1, True)
    assert "CMake's build type goes from Release to Debug." in debug.findings

    culprit = project.commit()
    found = project("bisect", "--good", good, "--bad", "main", "--metric", "runtime")
    assert [each["commit"] for each in found.json["culprits"]] == [culprit]


def test_cmakes_default_list_is_seen_behind_the_recipes(project):
    project.write({"kernel.cu": KERNEL, "CMakeLists.txt": CUDA_CMAKE.format("52-real 75-real 80-real", "")})
    project.recipe(None, f'build = "cmake"\n{CHEAP}').commit()
    result = project.write({"CMakeLists.txt": CUDA_CMAKE.format("52-real 80-real", "")})("gate", "--base", "main")
    assert (result.code, failing(result)) == (1, {("coverage", "T4")}), result.findings


def test_a_package_that_puts_its_own_targets_in_place_of_cmakes_is_named(project):
    project.write({"kernel.cu": KERNEL, "CMakeLists.txt": CUDA_CMAKE.format("75-real 80-real", "")})
    project.write({"deps/TensorsConfig.cmake": PACKAGE.format(80)})
    project.recipe(None, 'build = "cmake"\n[gate]\nbuild_time = "900%"\n').commit()
    project.write({"CMakeLists.txt": CUDA_CMAKE.format("75-real 80-real", FIND_PACKAGE)})
    lost = project.write({"deps/TensorsConfig.cmake": PACKAGE.format(86)})("gate", "--base", "main")
    assert ("coverage", "T4") in failing(lost)
    assert "gain sm_86, and lose sm_75 and sm_80; that comes from find_package(Tensors)" in lost.findings
    too_old = project.write({"deps/TensorsConfig.cmake": PACKAGE.format(50)})("gate", "--base", "main")
    assert too_old.code == 3
    assert "find_package(Tensors) adds its own targets, sm_50, compute_50" in too_old.findings
    assert "impose_archs" not in too_old.findings


def test_the_compiler_and_a_flag_that_the_project_would_choose_are_judged(project):
    script = "set -e\n${{CXX:-{}}} ${{CXXFLAGS:-{}}} -fPIC -shared work.cpp -o libwork.so\n"
    work = (
        "#ifdef PAD\nchar padding[100000] = {1};\n#endif\n#ifdef __clang__\nchar more[100000] = {1};\n#endif\n" + WORK
    )
    project.write({"work.cpp": work, "build.sh": script.format("g++", "-O2")})
    project.recipe("sh build.sh", '[matrix.flags]\nquick = { cxx = "-O1" }\n[gate]\nbuild_time = "900%"\n').commit()
    flag = project.write({"build.sh": script.format("g++", "-O2 -DPAD")})("gate", "--base", "main")
    assert (flag.code, flag.delta("size", "total", "own")["over_budget"]) == (1, True), flag.findings
    compiler = project.write({"build.sh": script.format("clang++", "-O2")})("gate", "--base", "main")
    assert (compiler.code, compiler.delta("size", "total", "own")["over_budget"]) == (1, True), compiler.findings
    assert "compiler goes from gcc to clang" in compiler.findings


def test_a_switch_in_the_recipe_stays_when_its_default_changes(project):
    makefile = "WITH_CUDA ?= {}\nifeq ($(WITH_CUDA),1)\n" + MAKEFILE.format("80") + "else\nall:\nendif\n"
    project.write({"kernel.cu": KERNEL, "Makefile": makefile.replace("{}", "0")})
    project.recipe(None, f'build = "make"\nargs = ["WITH_CUDA=1"]\n{CHEAP}').commit()
    result = project.write({"Makefile": makefile.replace("{}", "1")})("gate", "--base", "main")
    assert (result.json["verdict"], list(result.variants)) == ("pass", ["ampere"])


def test_a_probe_answers_questions_to_the_compiler_and_opens_with_what_it_did_not_check(project):
    script = """\
    version=$(nvcc .c -Xcompiler "-dumpfullversion -dumpversion" 2>/dev/null)
    case "$version" in 12.*) ;; *) exit 1 ;; esac
    if $CXX -fno-such-flag -c work.cpp -o /dev/null; then exit 1; fi
    $CXX -fPIC -c work.cpp && $CUDACXX $CUDAFLAGS -Xcompiler=-fPIC -c kernel.cu && nvcc -shared *.o -o libwork.so
    """
    project.write({"kernel.cu": KERNEL, "work.cpp": WORK, "build.sh": script}).recipe("sh build.sh", CHEAP)
    result = buildmatrix("probe", "--backend", "local", "--format", "markdown", cwd=project.path)
    assert result.code == 0, result.out
    assert "no fault found. Not checked: whether 1 of its 2 source files compile" in result.out.splitlines()[0]
