"""A probe's compilers, which leave an empty object in place of each one that they were to compile.

Links are real, so a missing library shows. Each object carries a note of the targets that it would have held, which
the linker takes into the artifacts. One file gets a real syntax check, and others are searched for their headers for as
long as there is time.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ... import compiler_command
from ...compiler_command import Kind, Tool, has_option, read, value_of
from ...hooks.stand_ins import STAND_IN_USED
from .early_stop import holds_kernels
from .settings import ShimSettings
from .targets import for_one_target, for_reading_sources, targets_made, unwrapped_environment, without_targets

RAN_MARKER = "stub-was-run"
_LEAST_SYNTAX_SECONDS = 10
_HEADER_SECONDS = 8  # from the first compile
_ERROR = re.compile(rb"\berror( #\d+(-D)?)?: ")
_OBJECT = "stub.o"
_TAG = b"buildmatrix-targets:"
_NOTE_BYTES = 512
_DEVICE_OUTPUTS = ("-ptx", "-cubin", "-fatbin", "-optix-ir", "-ltoir")
_STUB = r"""#include <stdio.h>
__asm__(".pushsection .note.buildmatrix, \"a\", @note\n.balign 4\n.long 4, %(size)d, 1\n.asciz \"BMX\"\n"
        ".ascii \"%(note)s\"\n.popsection");
__attribute__((weak)) int main(void) {
  fputs("%(used)s a program\n", stderr);
  return !fopen("%(marker)s", "a");
}
"""


def prepare(tools: Path) -> None:
    """Compile the empty object. Its `main` leaves a marker, for a build that runs a program of its own."""
    marker = "".join(f"\\{byte:03o}" for byte in os.fsencode(tools / RAN_MARKER))
    note = _TAG.ljust(_NOTE_BYTES).decode()
    text = _STUB % {"size": _NOTE_BYTES, "note": note, "used": STAND_IN_USED, "marker": marker}
    command = [str(tools / "bin/cc"), "-c", "-fPIC", "-x", "c", "-", "-o", str(tools / _OBJECT)]
    subprocess.run(command, input=text.encode(), env=unwrapped_environment(), check=True)


def targets_noted_in(path: Path) -> list[str]:
    """Return the targets that a library, program or archive would have held."""
    notes = re.findall(re.escape(_TAG) + rb"([\w ]{%d})" % (_NOTE_BYTES - len(_TAG)), path.read_bytes())
    return sorted({target for note in notes for target in note.decode().split()})


class StubbedCompile:
    """One compiler command of a probe. `checked` says what was done with its sources, and `targets` are theirs."""

    def __init__(self, tools: str, role: str, real: str, words: list[str], settings: ShimSettings) -> None:
        self.checked = ""
        self._tools = Path(tools)
        self._real = real
        self._settings = settings
        self._is_nvcc = role == "nvcc"
        self._is_cuda = self._is_nvcc and compiler_command.compiles_device_code(read(words, Tool.NVCC))
        self.targets = targets_made(real, words) if self._is_cuda else set()
        # A dry run goes on with targets that this toolkit cannot build.
        self._words = without_targets(words) if self._is_nvcc and settings["is_dry_run"] else words
        self._arguments = read(self._words, compiler_command.tool_of(role))
        self._sources = compiler_command.sources(self._arguments)

    def run(self) -> int:
        """Write what the command was to write, and return the exit code of the checks or of the link."""
        checks = not self._settings["is_dry_run"]
        if checks and self._is_nvcc and (refusal := self._quietly([*self._words, "--dryrun"])):
            return refusal
        if not self._sources:
            return self._link_with_archived_targets()
        if checks and (failure := self._check()):
            return failure
        if has_option(self._arguments, *_DEVICE_OUTPUTS):
            return self._with_sources_as(".cu", b"__global__ void stand_in() {}\n")
        content = self._object((self.targets if checks and self._counts() else set()) | self._archived_targets())
        if compiler_command.links(self._arguments) or has_option(self._arguments, "-lib"):
            return self._with_sources_as(".o", content)
        for source in self._sources:
            output = compiler_command.output_of(self._arguments) or str(self._default_output(source))
            Path(output).write_bytes(b"" if has_option(self._arguments, "-S", "-cuda") else content)
            if dependencies := value_of(self._arguments, "-MF"):
                Path(dependencies).write_text(f"{value_of(self._arguments, '-MT') or output}:\n".replace(" ", "\\ "))
        return 0

    def _archived_targets(self) -> set[str]:
        """Return the targets in the archives that a link names. Nothing calls an empty object, so none is taken."""
        if not compiler_command.links(self._arguments):
            return set()
        leaves = compiler_command.leaves(self._arguments)
        folders = [leaf.value or "" for leaf in leaves if leaf.option.name == "-L"]
        paths = [Path(leaf.spelling) for leaf in leaves if leaf.kind is Kind.INPUT and leaf.spelling.endswith(".a")]
        paths += [Path(f, f"lib{leaf.value}.a") for leaf in leaves if leaf.option.name == "-l" for f in folders]
        started = (self._tools / _OBJECT).stat().st_mtime
        own = [path for path in paths if path.is_file() and path.stat().st_mtime >= started]
        return {target for path in own for target in targets_noted_in(path)}

    def _link_with_archived_targets(self) -> int:
        if not (targets := self._archived_targets()):
            return self._quietly(self._words)
        with tempfile.NamedTemporaryFile(suffix=".o") as extra:
            Path(extra.name).write_bytes(self._object(targets))
            return self._quietly([*self._words, extra.name])

    def _check(self) -> int:
        """Check the syntax of the build's first CUDA file, and look for the headers of others. Return an exit code."""
        command = for_one_target(self._words, self.targets) if self._is_nvcc else for_reading_sources(self._arguments)
        self._is_first("compile")
        if len(self._sources) > 1:  # one output takes one source
            others = self._sources[1:] if not self._is_cuda else [s for s in self._sources if s != self._cuda_source]
            command = [word for word in command if word not in others]
        is_the_one = (self._is_cuda or not self._settings["uses_cuda"]) and self._is_first("syntax-check")
        if is_the_one:
            so_far = time.time() - (self._tools / _OBJECT).stat().st_mtime
            seconds = round(max(self._settings["syntax_seconds"] - so_far, _LEAST_SYNTAX_SECONDS))
            with tempfile.TemporaryDirectory() as folder:
                front_end = ["-ptx", *self._settings["syntax_only"], "-o", f"{folder}/checked.ptx"]
                self.checked = "syntax"
                return self._quietly([*command, *(front_end if self._is_nvcc else ["-fsyntax-only"])], seconds)
        if time.time() - (self._tools / "compile").stat().st_mtime < _HEADER_SECONDS:
            self.checked = "headers"
            return self._quietly([*command, "-M", "-o", os.devnull])
        return 0

    @property
    def _cuda_source(self) -> str:
        return next((source for source in self._sources if source.endswith(".cu")), self._sources[0])

    def _counts(self) -> bool:
        """Return whether a file's targets would count. It is slow to find out, so only a stray one is looked into."""
        asked = compiler_command.targets_of(self._settings["gencode"])
        is_stray = asked and not self.targets <= asked
        if not is_stray or self._settings["impose_archs"] or (self._tools / "stray-kernels").exists():
            return True
        has_kernels = holds_kernels(self._real, self._words, self.targets)
        if has_kernels:
            self._is_first("stray-kernels")
        return has_kernels

    def _is_first(self, marker: str) -> bool:
        """Create a marker, and return whether no other compile had."""
        try:
            (self._tools / marker).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _object(self, targets: set[str]) -> bytes:
        note = (_TAG + " ".join(sorted(targets)).encode()).ljust(_NOTE_BYTES)[:_NOTE_BYTES]
        return (self._tools / _OBJECT).read_bytes().replace(_TAG.ljust(_NOTE_BYTES), note)

    def _with_sources_as(self, suffix: str, content: bytes) -> int:
        """Run the real command, with a file of this content in place of each source."""
        with tempfile.TemporaryDirectory() as folder:
            words = []
            for number, argument in enumerate(self._arguments):
                if argument.is_source:
                    stand_in = Path(folder, str(number), Path(argument.spelling).stem + suffix)
                    stand_in.parent.mkdir()
                    stand_in.write_bytes(content)
                    words.append(str(stand_in))
                elif argument.option.name not in ("-x", "-include"):
                    words += argument.words
            return self._quietly(words)

    def _quietly(self, words: list[str], seconds: float | None = None) -> int:
        """Run the real compiler, and show its complaints only if it failed."""
        # timeout signals the compiler's whole process group.
        limit = ["timeout", "--signal=KILL", str(seconds)] if seconds else []
        started = time.monotonic()
        done = subprocess.run([*limit, self._real, *words], env=unwrapped_environment(), stderr=subprocess.PIPE)
        was_stopped = done.returncode and seconds and time.monotonic() - started >= seconds
        if was_stopped and not _ERROR.search(done.stderr):
            self.checked = "unfinished"
            return 0
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
        return 1 if was_stopped else abs(done.returncode)

    def _default_output(self, source: str) -> Path:
        suffix = ".s" if has_option(self._arguments, "-S") else ".o"
        return Path(value_of(self._arguments, "-odir") or ".", Path(source).stem + suffix)
