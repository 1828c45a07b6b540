"""`inspect` beside cubloaty and cuobjdump: cost, and agreement. Needs `pip install cubloaty nvidia-cuda-cuobjdump`."""

import argparse
import json
import os
import re
import sys
from collections import defaultdict
from pathlib import Path

from timed import BUILDMATRIX, timed

from buildmatrix.binary.names import stable_name


def resources_by_cuobjdump(text):
    """(target, kernel) to every (registers, stack, shared) that a copy of it has. cuobjdump drops the suffix f."""
    found = defaultdict(set)
    for image in text.split("Fatbin elf code")[1:]:
        target = re.search(r"arch = (\w+)", image)[1].removesuffix("f")
        # Only kernels have parameters, in constant bank 0.
        for name, *numbers in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+).*CONSTANT\[0\]", image):
            found[target, stable_name(name)].add(tuple(map(int, numbers)))
    return found


def main(file):
    inspect = [*BUILDMATRIX, "inspect", file]
    cubloaty = [Path(sys.executable).with_name("cubloaty"), file]
    cuobjdump = next(Path(sys.prefix).rglob("cuobjdump"))
    os.environ["PATH"] += f"{os.pathsep}{cuobjdump.parent}"
    timed(*inspect, "--kernels")  # so that every tool finds the file in the page cache
    costs = {
        "`inspect`": timed(*inspect, repeats=3),
        "`inspect --kernels`": timed(*inspect, "--kernels", repeats=3),
        "cubloaty": timed(*cubloaty, repeats=3),
        "`cuobjdump -res-usage`": timed(cuobjdump, "-res-usage", file),
    }
    for name, cost in costs.items():
        peer = costs["cubloaty"]
        print(f"| {name} | {cost} | {cost.seconds / peer.seconds:.2f}x | {cost.megabytes / peer.megabytes:.2f}x |")

    ours = json.loads(timed(*inspect, "--kernels", "--format", "json").output)
    theirs = json.loads(timed(*cubloaty, "--format", "json").output)["architectures"]
    for target in sorted({*ours["targets"], *theirs}):
        mine, other = ours["targets"].get(target, {}), theirs.get(target, {})
        sizes, counts = (mine.get("bytes"), other.get("file_size")), (mine.get("kernels"), other.get("kernel_count"))
        print(f"{target}: bytes {sizes}, kernels {counts}, as (ours, cubloaty's)")
    expected = resources_by_cuobjdump(costs["`cuobjdump -res-usage`"].output)
    read = {
        (target.removesuffix("f"), kernel["symbol"]): (found["registers"], found["stack"], found["shared"])
        for kernel in ours["kernels"]
        for target, found in kernel["targets"].items()
    }
    same = sum(numbers in expected.get(key, ()) for key, numbers in read.items())
    print(
        f"Registers, stack and shared memory agree for {same:,} of our {len(read):,}; cuobjdump has {len(expected):,}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="such as torch/lib/libtorch_cuda.so")
    main(parser.parse_args().file)
