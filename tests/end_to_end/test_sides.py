"""Each side of a gate installs its own local dependency."""

from projects import HOST_COMMAND

# A build backend of its own, so that pip needs no index to build it. It also writes where it is built.
BACKEND = """
import pathlib, zipfile

def build_wheel(folder, *_, **__):
    pathlib.Path("leftover").touch()
    with zipfile.ZipFile(f"{folder}/dep-1-py3-none-any.whl", "w") as wheel:
        wheel.write("dep.py")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: dep\\nVersion: 1\\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    return "dep-1-py3-none-any.whl"
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
SUITE = "import dep\n\ndef test_dep(benchmark):\n    benchmark(lambda: sum(range(dep.COUNT)))\n"


def test_a_slower_local_dependency_fails_the_gate(project):
    project.write({"libs/dep/backend.py": BACKEND, "libs/dep/pyproject.toml": PYPROJECT})
    project.host('[environment]\npip = ["./libs/dep"]', HOST_COMMAND, SUITE)
    project.write({"libs/dep/dep.py": "COUNT = 10000"}).commit()
    result = project.write({"libs/dep/dep.py": "COUNT = 60000"})("gate", "--base", "main")
    assert (result.code, result.delta("runtime")["verdict"]) == (1, "worse")
    assert project.git("status", "--porcelain", "--ignored") == "M libs/dep/dep.py"
