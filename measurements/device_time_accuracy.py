"""Gates on the stand-in for CUDA: a kernel of 5 µs against one of 6 µs, and an unchanged twin, behind an 8 µs launch.

This shows that the method sees through a launch. None of its times is a GPU's.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import cuda_stand_in
from projects import CUDA_COMMAND, LOAD, Project

SOURCE = """
__global__ void work() {{}}
extern "C" void changed() {{ work<<<{blocks}, 1>>>(); }}
extern "C" void twin() {{ work<<<500, 1>>>(); }}
"""
SUITE = """
def test_changed(benchmark): benchmark(library.changed)
def test_twin(benchmark): benchmark(library.twin)
"""
TABLES = """
[matrix]
archs = "8.0"
[bench]
suite = "suite"
time_budget = "8 s"
[gate]
build_time = "900%"
"""


def main(includes, gates, folder):
    (folder / "built").mkdir()
    machine = cuda_stand_in.Machine(cuda_stand_in.build(folder / "built", *includes), folder / "machine")
    project = Project(folder / "project").recipe(CUDA_COMMAND, machine.project_env + TABLES)
    project.write({"kernel.cu": SOURCE.format(blocks=500), "suite/test_gpu.py": LOAD + SUITE}).commit()
    project.write({"kernel.cu": SOURCE.format(blocks=600)})
    results = [project("gate", "--base", "main", **machine.env) for _ in range(gates)]
    print(f"Exit codes: {dict(Counter(result.code for result in results))}")
    for test in ("test_changed", "test_twin"):
        for metric in ("device_time", "runtime"):
            print(f"{test}, {metric}: {dict(Counter(result.delta(metric, test)['verdict'] for result in results))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("includes", nargs="+", help="the folders of CUDA 13's and CUPTI's headers")
    parser.add_argument("--gates", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.includes, arguments.gates, Path(scratch))
