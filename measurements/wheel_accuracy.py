"""What is read from real wheels, beside real imports and LLVM's and binutils' own tools.

imports WHEEL... --torch FOLDER...   each FOLDER is named for a version of torch, and has it installed by pip --target
amd LIBRARY... --llvm FOLDER         FOLDER has llvm-objcopy, clang-offload-bundler and llvm-readobj
releases WHEEL...                    in order; prints each new failing hazard between neighbours of one project
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

from timed import BUILDMATRIX, timed

from buildmatrix.binary.names import stable_name

# As Python does it: every symbol is bound at once.
LOAD = """
import ctypes, json, os, sys, torch
def loads(files):
    if os.fork() == 0:
        try:
            for file in files:
                ctypes.CDLL(file, os.RTLD_NOW)
        except OSError as error:
            print(error, file=sys.stderr)
            os._exit(1)
        os._exit(0)
    return os.wait()[1] == 0
print(json.dumps([loads(files) for files in json.loads(sys.argv[1])]))
"""


def inspected(file, *options):
    cost = timed(*BUILDMATRIX, "inspect", file, *options, "--format", "json")
    return json.loads(cost.output), cost.seconds


def imports(arguments, scratch):
    versions = ",".join(folder.name for folder in arguments.torch)
    inspected(arguments.files[0], "--torch", versions)  # so that the names are cached
    answers, seconds = zip(*(inspected(wheel, "--torch", versions) for wheel in arguments.files), strict=True)
    modules = []
    for wheel, answer in zip(arguments.files, answers, strict=True):
        zipfile.ZipFile(wheel).extractall(scratch / wheel.stem)
        files = [
            file
            for file in answer["files"]
            if any("torch" in name or "c10" in name for name in file["needs"]["libraries"])
        ]
        needed = {name for file in files for name in file["needs"]["libraries"]}
        files.sort(key=lambda file: Path(file["name"]).name not in needed)  # as the package's Python loads them
        modules.append([str(scratch / wheel.stem / file["name"]) for file in files])
    tally = Counter()
    for folder in arguments.torch:
        done = subprocess.run(
            [sys.executable, "-c", LOAD, json.dumps(modules)], cwd=folder, capture_output=True, text=True
        )
        assert done.stdout, done.stderr
        for wheel, answer, loads in zip(arguments.files, answers, json.loads(done.stdout), strict=True):
            told = answer["torch"][folder.name]
            tally[f"told {told['loads']}, really {loads}"] += 1
            if told["loads"] != loads:
                print(wheel.name, folder.name, told, done.stderr)
    print(f"{dict(tally)}; the slowest wheel took {max(seconds):.1f} s")


def amd(arguments, scratch):
    names = {"registers": "vgpr_count", "scalar_registers": "sgpr_count", "spills": "vgpr_spill_count",
             "scalar_spills": "sgpr_spill_count", "stack": "private_segment_fixed_size"}  # fmt: skip
    bundler = [arguments.llvm / "clang-offload-bundler", "--type=o", f"--input={scratch}/bundle"]
    for library in arguments.files:
        timed(arguments.llvm / "llvm-objcopy", f"--dump-section=.hip_fatbin={scratch}/all", library, scratch / "copy")
        whole, theirs = (scratch / "all").read_bytes(), {}
        starts = [match.start() for match in re.finditer(rb"CCOB[\x02\x03]\0|__CLANG_OFFLOAD_BUNDLE__", whole)]
        for start, end in pairwise([*starts, len(whole)]):
            # The bundler takes a compressed one only without the padding after it. Its header has its size.
            size = int.from_bytes(whole[start + 8 : start + 12], "little") if whole[start] == ord("C") else end - start
            (scratch / "bundle").write_bytes(whole[start : start + size])
            for entry in (name for name in timed(*bundler, "--list").output.split() if "gfx" in name):
                timed(*bundler, "--unbundle", f"--targets={entry}", f"--output={scratch}/code")
                notes = timed(arguments.llvm / "llvm-readobj", "--notes", scratch / "code").output
                for kernel in re.split(r"(?m)^  - \.", notes)[1:]:
                    if symbol := re.search(r"\.symbol:\s+'?([^'\s]+)\.kd", kernel):
                        facts = {key: int(re.search(rf"\.{name}:\s+(\d+)", kernel)[1]) for key, name in names.items()}
                        theirs[re.search(r"gfx[^:]+", entry)[0], stable_name(symbol[1])] = facts
        ours = {
            (target, kernel["symbol"]): {key: facts[key] for key in names}
            for kernel in inspected(library, "--kernels")[0]["kernels"]
            for target, facts in kernel["targets"].items()
        }
        agreed = sum(ours.get(key) == facts for key, facts in theirs.items())
        print(f"{library.name}: {agreed} agree, of our {len(ours)} and LLVM's {len(theirs)} kernels by target")


def releases(arguments, _scratch):
    for old, new in pairwise(arguments.files):
        if old.name.partition("-")[0] == new.name.partition("-")[0]:
            report = json.loads(timed(*BUILDMATRIX, "compare", old, new, "--format", "json", codes=(0, 1)).output)
            failing = dict.fromkeys(f"{each['kind']}: {each['message']}" for each in report["hazards"] if each["fails"])
            print(
                *(wheel.name.partition("-cp")[0] for wheel in (old, new)),
                *(f"\n  {text}" for text in failing),
                flush=True,
            )


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (imports, amd, releases)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--torch", nargs="+", type=Path)
    parser.add_argument("--llvm", type=Path)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measures[parsed.measure](parsed, Path(temporary))
