"""Whether a real build counts as loading."""

import os
import sys
from pathlib import Path

import pytest
from projects import LOAD

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
SYSTEM_TOOLS = '[environment]\ntools = "system"\n'
LIBRARY = "$CXX -shared -fPIC work.cpp -o libw.so"
SETUP = """from setuptools import Extension, setup
setup(name="pkg", version="1.5", packages=["pkg"], ext_modules=[Extension("pkg._C", ["module.c"])])
"""
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC ENTRY(void) { return PyModule_Create(&module); }
"""


def package(project, entry, init="", keys=""):
    recipe = f"schema = 1\n[project]\n{keys}\n{SYSTEM_TOOLS}"
    files = {"setup.py": SETUP, "module.c": MODULE.replace("ENTRY", entry), "pkg/__init__.py": init}
    return project.write(files | {"buildmatrix.toml": recipe})


def test_a_module_must_export_the_entry_point_of_its_name_if_it_has_any(project):
    assert package(project, "for_ctypes")("run", PATH=PATH).code == 0
    package(project, "PyInit__C").commit()
    result = package(project, "PyInit__renamed")("gate", "--base", "main", PATH=PATH)
    assert result.code == 3
    assert "export PyInit__C" in result.findings


def test_a_package_that_is_built_in_place_can_read_its_own_version(project):
    init = "from importlib.metadata import version\nassert version('pkg') == '1.5'\n"
    assert package(project, "PyInit__C", init, 'load = "pkg._C"')("run", PATH=PATH).code == 0


def test_a_library_without_an_rpath_to_its_sibling_fails_only_the_change_that_takes_it_away(project):
    project.write({"host.cpp": "int host() { return 1; }", "plugin.cpp": "int host(); int run() { return host(); }"})
    link = "$CXX -shared -fPIC"
    command = f"mkdir lib; {link} host.cpp -o lib/libhost.so; {link} plugin.cpp -Llib -lhost @options -o plugin.so"
    command_project(project, command).write({"options": "-Wl,-rpath,$ORIGIN/lib"}).commit()
    result = project.write({"options": "-g0"})("gate", "--base", "main", PATH=PATH)
    assert result.code == 3
    assert "plugin.so does not find libhost.so" in result.findings
    project.commit()
    assert project.write({"README": "More."})("gate", "--base", "main", PATH=PATH).code == 0


def test_a_plugin_may_call_what_its_host_program_exports(project):
    project.write({"main.cpp": "int host() { return 1; } int main() {}", "plugin.cpp": "int host(); int n = host();"})
    command = "$CXX @options main.cpp -o app; $CXX -shared -fPIC plugin.cpp -o plugin.so"
    command_project(project, command).write({"options": "-rdynamic"}).commit()
    result = project.write({"options": "-g0"})("gate", "--base", "main", PATH=PATH)
    assert [variant["status"] for variant in result.json["base_variants"] + result.json["variants"]] == [
        "ok",
        "unloadable",
    ]


@pytest.mark.parametrize(
    ("command", "before", "after", "finding"),
    [
        ("$CXX main.cpp -L. -lw @edited -o app", "-Wl,-rpath,$ORIGIN", "-g0", "app does not find libw.so"),
        (f"{LIBRARY} -Wl,--version-script=edited", "{global: *work*; local: *;};", "{local: *;};", "no longer exports"),
        ("$CXX -c @edited main.cpp; true", "-g0", "-include gone.h", "main.cpp no longer compiles"),
    ],
)
def test_a_build_that_succeeds_with_a_broken_product_fails(project, command, before, after, finding):
    command_project(project, f"{LIBRARY}; {command}", 'artifacts = ["app", "libw.so"]')
    project.write({"main.cpp": "int work(); int main() { return work(); }", "edited": before}).commit()
    result = project.write({"edited": after})("gate", "--base", "main", PATH=PATH)
    assert result.code == 3
    assert finding in result.findings


def test_a_crash_as_the_suites_process_exits_fails_only_the_change_that_brings_it(project):
    work = (
        "#include <cstdlib>\nstruct Last { bool is_used; ~Last() { if (is_used && CRASHES) abort(); } } last;\n"
        'extern "C" void use() { last.is_used = true; }'
    )
    project.host(SYSTEM_TOOLS, suite=f"{LOAD}def test_use():\n    library.use()\n")
    project.write({"work.cpp": work.replace("CRASHES", "false")}).commit()
    result = project.write({"work.cpp": work.replace("CRASHES", "true")})("gate", "--base", "main", PATH=PATH)
    assert result.code == 3
    assert "crashes as it exits" in result.findings
    project.commit()
    assert project.write({"README": "More."})("gate", "--base", "main", PATH=PATH).code == 0


def test_a_broken_module_fails_though_its_package_catches_the_error(project):
    package(project, "PyInit__C", "try: from . import _C\nexcept ImportError: pass\n", 'load = "pkg"').commit()
    broken = MODULE.replace("ENTRY", "PyInit__C").replace("{ return", "{ extern void gone(void); gone(); return")
    result = project.write({"module.c": broken})("gate", "--base", "main", PATH=PATH)
    assert result.code == 3
    assert "nothing defines gone" in result.findings


def command_project(project, command, keys=""):
    recipe = f'schema = 1\n{SYSTEM_TOOLS}[project]\ncommand = "{command}"\n{keys}'
    return project.write({"buildmatrix.toml": recipe, "work.cpp": "int work() { return 1; }"})


def test_a_linker_script_is_neither_loaded_nor_measured_as_the_library(project):
    command = "$CXX -shared -fPIC work.cpp -o libw.so.1; echo 'INPUT(libw.so.1)' > libw.so"
    assert command_project(project, command, 'artifacts = ["libw.*"]')("run", PATH=PATH).code == 0
    command_project(project, command).commit()
    grown = project.write({"work.cpp": "char table[100000] = {1};"})("gate", "--base", "main", PATH=PATH)
    assert grown.code == 1


def test_a_thin_archive_is_as_large_as_its_objects(project):
    command_project(project, "mkdir lib; $CXX -c work.cpp && ar rcsT lib/libw.a work.o").commit()
    result = project.write({"work.cpp": "char table[100000] = {1};"})("gate", "--base", "main", PATH=PATH)
    assert result.code == 1
    assert result.delta("size")["head"] > 100_000


def test_loose_cubins_cover_a_gpu_if_one_of_them_does(project):
    command = "for a in $(cat archs); do nvcc -cubin -arch=sm_$a kernel.cu -o k$a.cubin; done"
    project.recipe(command, 'artifacts = ["*.cubin"]\n[matrix]\ncuda = ["13.0"]\n[gate]\ngpus = ["T4", "H100", "12.0"]')
    project.write({"archs": "75 90a", "kernel.cu": "__global__ void scale(float* x) { *x *= 2; }"}).commit()
    result = project.write({"archs": "90a 120f"})("gate", "--base", "main")
    covers = [(delta["base"], delta["head"]) for delta in result.json["deltas"] if delta["metric"] == "coverage"]
    assert covers == [("native", "none"), ("native", "native"), ("none", "native")]


def test_a_ptx_file_whose_target_is_raised_loses_gpus(project):
    command_project(project, "nvcc -ptx -arch=compute_$(cat arch) kernel.cu", 'artifacts = ["*.ptx"]')
    recipe = (project.path / "buildmatrix.toml").read_text().replace(SYSTEM_TOOLS, '[matrix]\ncuda = ["13.0"]\n')
    project.write({"buildmatrix.toml": recipe, "kernel.cu": "__global__ void scale(float* x) { *x *= 2; }"})
    project.write({"arch": "75"}).commit()
    result = project.write({"arch": "90"})("gate", "--base", "main")
    assert result.code == 1
    assert "T4" in result.findings


LEAKS = "import pytest\nfrom pathlib import Path\n\ndef leaks():\n    return Path('state').read_text() == 'leaks'\n\n"


@pytest.mark.parametrize(
    "conftest",
    [
        "@pytest.fixture(scope='session', autouse=True)\ndef watch():\n    yield\n    assert not leaks()\n",
        "def pytest_sessionfinish(session):\n    assert not leaks()\n",
        "def pytest_sessionfinish(session):\n    if leaks():\n        session.exitstatus = 1\n",
    ],
)
def test_what_the_suite_checks_as_it_ends_counts_though_its_last_test_is_skipped(project, conftest):
    project.host(SYSTEM_TOOLS, suite="import pytest\ndef test_a(): pass\ndef test_z(): pytest.skip('later')\n")
    project.write({"suite/conftest.py": LEAKS + conftest, "state": "whole"}).commit()
    assert project.write({"state": "leaks"})("gate", "--base", "main", PATH=PATH).code == 3


def test_a_program_is_still_measured_when_the_project_gains_its_first_library(project):
    script = "$CXX main.cpp -o app\n"
    command_project(project, "sh build.sh").write({"build.sh": script, "main.cpp": "int main() {}"}).commit()
    project.write({"build.sh": script + LIBRARY, "main.cpp": "char table[100000] = {1}; int main() {}"})
    result = project("gate", "--base", "main", PATH=PATH)
    assert (result.code, result.delta("size", "app")["verdict"]) == (1, "worse")
    assert "To measure app too" in project("run", PATH=PATH).findings


@pytest.mark.parametrize(
    ("left_out", "use"),
    [("pkg/ops/__init__.py", "from . import ops"), ("pkg/table.txt", "open(__path__[0] + '/table.txt')")],
)
def test_the_suite_does_not_find_what_a_wheel_leaves_out_of_its_package(project, left_out, use):
    project.write({"setup.py": SETUP, "module.c": MODULE.replace("ENTRY", "PyInit__C"), "pkg/__init__.py": use})
    project.write({left_out: "", "suite/test_it.py": "import pkg\ndef test_it(): pass"})
    result = project.recipe(None, 'artifacts = ["dist/*.whl"]\n[bench]\nsuite = "suite"')("run")
    assert (result.code, result.variants["default"]["reason"].startswith("The suite cannot run")) == (3, True)
