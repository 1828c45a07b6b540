"""The build stage of the example beside the same builds by hand, with the toolchains installed."""

import argparse
import json
import os
import shutil
import tempfile
import uuid
from pathlib import Path

from timed import BUILDMATRIX, timed

from buildmatrix import bundle
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.job import make_job
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.source import Snapshot
from buildmatrix.execute.toolchains.conda import CondaPackages, tools_of
from buildmatrix.execute.toolchains.pip import PipPackages


def by_hand(plan, variant, folder):
    """setup.py with the real compilers named in its environment, and none of our wrappers."""
    job, conda = make_job(plan.file, variant, Snapshot.of_copy(plan.file.source, "")), CondaPackages(Cache())
    prefixes = {name: conda.prefix(tool) for name, tool in tools_of(job).items()}
    venv = PipPackages(Cache(), conda, job).environment()
    lead = "x86_64-conda-linux-gnu-"
    cc, cxx = (f"{lead}gcc", f"{lead}g++") if variant.compiler.family == "gcc" else ("clang", "clang++")
    toolkit = prefixes["cuda"] / "targets/x86_64-linux"
    libcxx = " -stdlib=libc++" * (variant.stdlib == "libc++")
    env = {
        "PATH": os.pathsep.join([*(f"{prefix}/bin" for prefix in (venv, *prefixes.values())), os.environ["PATH"]]),
        "CC": cc,
        "CXX": cxx,
        "CPPFLAGS": f"-I{toolkit}/include{libcxx}",
        "LDCXXSHARED": f"{cxx} -shared -L{toolkit}/lib{libcxx}",
        "CUDA_HOME": str(prefixes["cuda"]),
        "TORCH_CUDA_ARCH_LIST": job.spec.torch_archs,
    }
    shutil.copytree(plan.file.source, folder)
    return timed(venv / "bin/python", "setup.py", "build_ext", "--inplace", cwd=folder, env=env).seconds


def main(folder, rounds):
    shutil.copytree(bundle.ROOT / "recipes", folder / "recipes")
    recipe = folder / "recipes/example.toml"
    recipe.write_text(recipe.read_text().partition("[bench]")[0])
    plan = load_plan(str(recipe))
    for _ in range(rounds):
        hand = sum(by_hand(plan, variant, folder / uuid.uuid4().hex) for variant in plan.buildable)
        (plan.file.source / "new.txt").write_text(uuid.uuid4().hex)  # so that nothing is reused
        options = ["--backend", "local", "--out", folder / uuid.uuid4().hex, "--format", "json"]
        ours = timed(*BUILDMATRIX, "build", recipe, *options)
        count = len(json.loads(ours.output)["variants"])
        print(f"{count} variants: {ours.seconds:.1f} s, by hand {hand:.1f} s, {ours.seconds / hand:.2f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().rounds)
