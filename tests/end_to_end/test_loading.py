"""Whether a real build counts as loading."""

import os
import sys
from pathlib import Path

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
SYSTEM_TOOLS = '[environment]\ntools = "system"\n'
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


def test_the_advice_for_a_library_that_needs_its_sibling_works(project):
    project.write({"host.cpp": "int host() { return 1; }", "plugin.cpp": "int host(); int run() { return host(); }"})
    link = "$CXX -shared -fPIC"
    command = f"mkdir lib; {link} host.cpp -o lib/libhost.so; {link} plugin.cpp -Llib -lhost -o plugin.so"
    recipe = f'schema = 1\n{SYSTEM_TOOLS}[project]\ncommand = "{command}"\n'
    advice = 'LD_LIBRARY_PATH = "lib"'
    assert advice in project.write({"buildmatrix.toml": recipe})("run", PATH=PATH).findings
    assert project.write({"buildmatrix.toml": f"{recipe}env = {{ {advice} }}"})("run", PATH=PATH).code == 0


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


def test_the_index_of_a_thin_archive_is_not_taken_for_its_size(project):
    result = command_project(project, "$CXX -c work.cpp && ar rcsT libw.a work.o")("run", PATH=PATH)
    assert "thin archive" in result.findings


def test_a_ptx_file_whose_target_is_raised_loses_gpus(project):
    command_project(project, "nvcc -ptx -arch=compute_$(cat arch) kernel.cu", 'artifacts = ["*.ptx"]')
    recipe = (project.path / "buildmatrix.toml").read_text().replace(SYSTEM_TOOLS, '[matrix]\ncuda = ["13.0"]\n')
    project.write({"buildmatrix.toml": recipe, "kernel.cu": "__global__ void scale(float* x) { *x *= 2; }"})
    project.write({"arch": "75"}).commit()
    result = project.write({"arch": "90"})("gate", "--base", "main")
    assert result.code == 1
    assert "T4" in result.findings
