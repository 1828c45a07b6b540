"""The one reader of compiler commands."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildmatrix.worker.compiler_command import Tool, escaped_for_nvcc, leaves, links, read, sources, targets_of

HOST, NVCC = Tool.HOST, Tool.NVCC


def parsed(line, tool):
    return read(shlex.split(line), tool)


@pytest.mark.parametrize(
    ("tool", "line", "spellings"),
    [
        (NVCC, "--default-stream legacy -rdc true a.cu", ["--default-stream=legacy", "-rdc=true", "a.cu"]),
        (NVCC, "-Xptxas -v -O 3 --define-macro A -l m", ["-Xptxas=-v", "-O3", "-DA", "-lm"]),
        (NVCC, "--brand-new 7 --other a.cu", ["--brand-new 7", "--other", "a.cu"]),
        (NVCC, "-Werror all-warnings", ["-Werror=all-warnings"]),
        (
            HOST,
            "-Werror a.cpp -O b.o -z now -fPIC libx.so.1",
            ["-Werror", "a.cpp", "-O", "b.o", "-z now", "-fPIC", "libx.so.1"],
        ),
        (HOST, "-Wl,-rpath -Wl,/lib -Wl,--as-needed", ["-Wl,-rpath -Wl,/lib", "-Wl,--as-needed"]),
        (HOST, "-D", ["-D"]),
    ],
)
def test_an_option_keeps_its_value(tool, line, spellings):
    assert [argument.spelling for argument in parsed(line, tool)] == spellings


@pytest.mark.parametrize("tool", [HOST, NVCC])
def test_an_options_value_is_no_source(tool):
    assert sources(parsed("-o a.c -MT x.cu -include pre.cpp -DFILE=d.c -c real.cpp", tool)) == ["real.cpp"]


@pytest.mark.parametrize(
    ("tool", "line", "expected"),
    [(HOST, "a.cpp", True), (HOST, "-c a.cpp", False), (HOST, "a.o -Xlinker -S", True), (HOST, "a.o -ltoir", True),
     (NVCC, "-ltoir a.cu", False), (NVCC, "--device-w a.cu", False), (NVCC, "-lineinfo a.o", True)],
)  # fmt: skip
def test_a_link_is_told_from_a_compile(tool, line, expected):
    assert links(parsed(line, tool)) is expected


@pytest.mark.parametrize(
    "line",
    ["-Xlinker -rpath,/lib", "-Xlinker=--rpath=/lib", r"'-Xcompiler=-Wl\,-rpath\,/lib'",
     "-Xcompiler=-Xlinker -Xcompiler=-rpath -Xcompiler=-Xlinker -Xcompiler=/lib", "-Xcompiler '-Xlinker -rpath=/lib'"],
)  # fmt: skip
def test_forwarders_are_seen_through(line):
    (argument,) = parsed(line, NVCC)
    assert [leaf.meaning for leaf in argument.leaves()] == [(Tool.LINKER, "-rpath", "/lib")]


def test_targets_are_read_in_each_spelling():
    assert targets_of(["-arch", "sm_80"]) == {"sm_80", "compute_80"}
    assert targets_of(["-arch=compute_80", "--gpu-code=sm_86"]) == {"sm_86"}
    assert targets_of(["--generate-code=arch=compute_90,code=[compute_90,sm_90]"]) == {"sm_90", "compute_90"}


WORDS = ["-D", "-o", "-O3", "-Xlinker", "-Xcompiler", "-Wl,-z", "-rpath", "--new", "a.cu", "word", "", "'", "-", "a,b"]


@given(st.lists(st.sampled_from(WORDS), max_size=8), st.sampled_from([HOST, NVCC]))
def test_no_word_is_lost(words, tool):
    assert [word for argument in read(words, tool) for word in argument.words] == words


@given(st.text("a ,\\\"'$(<", max_size=8))
def test_what_is_escaped_for_nvcc_reads_back(text):
    (leaf,) = leaves(read([f"-Xcompiler={escaped_for_nvcc(f'-DX={text}')}"], NVCC))
    assert leaf.value == f"X={text}"
