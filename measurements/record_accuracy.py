"""`record` on a project's own command, beside strace and beside the same command alone.

Each build is of a fresh copy of SOURCE, always at one path. It prints whether the two saw the same source files
compiled and the same files linked, whether the built files are the same, and the wall times.
"""

import argparse
import hashlib
import json
import os
import re
import resource
import shutil
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from statistics import median

from timed import BUILDMATRIX, timed

ASKED = re.compile(r'execve\("[^"]*", \[(.*?)\], 0x')
COMPILER = re.compile(r"(^|[/-])(gcc|g\+\+|cc|c\+\+|clang(\+\+)?|nvcc|s?ccache)(-\d+)?$")
NOT_THE_PROJECTS = re.compile(r"tmpxft_|cudafe1|sccache_nvcc|cmTC_|CompilerId|CompilerABI|TryCompile|testfile")


def subjects(words):
    """The names of what a command compiles, or else of what it links."""
    if {"-E", "-M", "-MM", "--dryrun", "-dryrun", "-###"} & set(words) or any(map(NOT_THE_PROJECTS.search, words)):
        return []
    sources = [word for word in words if word.endswith((".c", ".cc", ".cpp", ".cxx", ".cu"))]
    output = [words[words.index("-o") + 1]] if "-o" in words[:-1] else []
    return [os.path.basename(name) for name in sources or output]


def digests(copy, pattern):
    """nvcc puts its process's number in its objects' symbols, so a file differs between any two builds by that."""
    found = Counter()
    for path in copy.glob(pattern):
        if zipfile.is_zipfile(path):
            wheel = zipfile.ZipFile(path)
            contents = [wheel.read(name) for name in wheel.namelist() if not name.endswith("RECORD")]
        else:
            contents = [path.read_bytes()]
        found.update(hashlib.sha256(re.sub(rb"tmpxft_[0-9a-f]{8}", b"", each)).hexdigest() for each in contents)
    return found


def childrens_cpu():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main(scratch, arguments):
    copy, run, trace = scratch / "copy", scratch / "run", scratch / "trace"

    def build(*before):
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(arguments.source, copy, symlinks=True)
        cpu_before = childrens_cpu()
        seconds = timed(*before, "sh", "-c", arguments.command, cwd=copy).seconds
        return seconds, digests(copy, arguments.artifacts), childrens_cpu() - cpu_before

    build("strace", "--follow-forks", "--seccomp-bpf", "--trace=execve", "--string-limit=99999", "-o", trace)
    record = [*BUILDMATRIX, "record", "--out", run, "--artifacts", arguments.artifacts, "--"]
    plain, recorded = zip(*((build(), build(*record)) for _ in range(arguments.rounds)), strict=True)
    asked = [re.findall(r'"((?:\\.|[^"\\])*)"', words) for words in ASKED.findall(trace.read_text())]
    theirs = {name for words in asked if words and COMPILER.search(words[0]) for name in subjects(words[1:])}
    kept = json.loads(next(run.glob("builds/*")).read_text())
    ours = {name for command in kept["commands"] for name in subjects(command["arguments"])}
    print(
        f"{len(ours & theirs)} compiled or linked files agree; only ours {ours - theirs}, only strace's {theirs - ours}"
    )
    print(f"The built files are {'the same' if plain[0][1] == recorded[0][1] else 'different'}", end="")
    print(f"; two plain builds' are {'the same' if plain[0][1] == plain[-1][1] else 'different'}" * (len(plain) > 1))
    alone, watched = (median(seconds for seconds, *_ in side) for side in (plain, recorded))
    print(f"{alone:.1f} s alone, {watched:.1f} s recorded: {watched / alone - 1:+.1%}")
    if kept.get("cpu"):  # unlike the wall times, this does not move with the machine's speed
        own = recorded[-1][2] - kept["cpu"]
        print(f"The recorder's own CPU time: {own:.2f} s, which is {own / kept['cpu']:.1%} of the build's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "artifacts", "command"):
        parser.add_argument(name)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), parser.parse_args())
