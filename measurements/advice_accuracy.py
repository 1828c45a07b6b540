"""Builds every option that `advise` gives, as a library and as a wheel, and prints its size beside the prediction.

Arguments after `--` are nvcc's, without targets or an output: the sources and their flags.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from timed import BUILDMATRIX

from buildmatrix.matrix.archs import gencode_flags, parse_archs

TWO_PAGES = 8192


def ask(*arguments):
    return json.loads(subprocess.run([*BUILDMATRIX, *map(str, arguments), "--format=json"], capture_output=True).stdout)


def main(archs, gpus, words, folder):
    @cache
    def built(archs, compress=None, strip=False):
        library = Path(tempfile.mkdtemp(dir=folder), "lib.so")
        flags = [*gencode_flags(parse_archs(archs)), "-shared", "-Xcompiler=-fPIC", "-cudart=shared", "-o", library]
        flags += ["-Xfatbin=-compress-all", f"--compress-mode={compress}"] if compress else []
        own = [*(word for word in words if word != "-lineinfo"), "-Xlinker=-s"] if strip else words
        subprocess.run(["nvcc", *own, *flags], check=True, stderr=subprocess.DEVNULL)
        wheel = library.with_name("lib-1-py3-none-linux_x86_64.whl")
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(library, "lib/lib.so")
        return {"library": library, "wheel": wheel}

    def row(kind, option):
        file = built(option["archs"], option["compress"], option["strip"])[kind]
        size, predicted = file.stat().st_size, option["predicted_size"]
        is_close = abs(predicted - size) <= max(0.03 * size, TWO_PAGES)
        is_covered = ask("inspect", file, "--gpus", gpus)["coverage"] == option["coverage"]
        name = ", ".join(filter(None, [option["archs"], option["compress"], "strip" * option["strip"]]))
        verdict = "as promised" if is_close and is_covered else "WRONG"
        return f"| {kind} | `{name}` | {predicted:,} | {size:,} | {predicted / size - 1:+.1%} | {verdict} |"

    print(shlex.join(words))
    for kind, file in built(archs).items():
        # With no limit the first option gives up least, and with one that nothing fits it gives up most.
        least, most = (ask("advise", file, "--gpus", gpus, *limit)["options"] for limit in ([], ["--max-size=1"]))
        options = {(o["archs"], o["compress"], o["strip"]): o for o in [*least, most[0]]}
        with ThreadPoolExecutor(2) as threads:
            print(f"| {kind} | `{archs}`, as built | | {file.stat().st_size:,} | | |")
            print("\n".join(threads.map(row, [kind] * len(options), options.values())), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archs", default="7.5;8.0;8.6;9.0+PTX")
    parser.add_argument("--gpus", default="A100,A10,H100")
    parser.add_argument("words", nargs="+")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.archs, given.gpus, given.words, scratch)
