"""Reading back that a build is what was asked for."""

from types import SimpleNamespace

import pytest
from compiles import command, spec
from runs import build

from buildmatrix.execute.building.verification import mismatches
from buildmatrix.judge.flags import flag_changes
from buildmatrix.matrix.spellings import flag_list


def verified(lines, compilers=None, stdlib="libstdc++", **flags):
    asked = spec(stdlib=stdlib, **{f"{name}_flags": words.split() for name, words in flags.items()})
    commands = [command(line) if isinstance(line, str) else line for line in lines]
    made = build("v", commands=commands, tools={"compiler": "gcc 12"})
    return list(mismatches(SimpleNamespace(spec=asked), made, compilers or {})), made.notes


@pytest.mark.parametrize(
    ("flags", "lines", "lost"),
    [
        ({"cxx": "-O3 -g"}, ["g++ -c a.cpp", "nvcc -O3 -gencode arch=compute_80,code=sm_80 -c k.cu"], "-O3 -g"),
        ({"cxx": "-DFAST -O2"}, ["g++ -DFASTER -O2 -c a.cpp"], "-DFAST"),
        ({"cxx": "-O3"}, ["g++ -c a.cpp", "g++ -O3 a.o"], "-O3"),
        ({"cxx": "-O3"}, [command("g++ -O3 -c try.cpp", exit_code=1), "g++ -c a.cpp"], "-O3"),
        ({"nvcc": "-O3"}, ["g++ -O3 -c a.cpp", "nvcc -Xptxas -O3 -c k.cu"], "-O3"),
        ({"nvcc": "-rdc true"}, ["nvcc -rdc false -ftz true -c k.cu"], "-rdc true"),
        ({"link": "-flto"}, ["g++ -flto -c a.cpp", "g++ a.o"], "-flto"),
        ({"link": "-lm"}, ["g++ -c a.cpp"], "-lm"),
    ],
)
def test_a_flag_must_be_whole_and_in_its_own_kind_of_command(flags, lines, lost):
    (found,), _ = verified(lines, **flags)
    assert found.startswith(f"Asked for {lost}, but no ")


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ({"cxx": "-O3", "link": "-lm"}, ["g++ -O3 a.cpp -lm"]),
        ({"cxx": "-D A -isystem /x -fPIC"}, ["g++ -DA -isystem/x -fPIC module.inc a.cpp"]),
        ({"cxx": "-O3 -fopenmp"}, ["nvcc -Xcompiler '-O3 -fopenmp' k.cu"]),
        ({"cxx": "-O3"}, ["gcc -O3 a.c"]),
        ({"cxx": "-DA -D_FORTIFY_SOURCE=2"}, ["g++ -DA=1 -Wp,-D_FORTIFY_SOURCE=2 a.cpp"]),
        ({"nvcc": "-DB=2"}, ["nvcc -DA=1,B=2 k.cu"]),
        (
            {"nvcc": "-rdc true -Xcompiler -a,-b"},
            ["nvcc --relocatable-device-code=true -Xcompiler=-b -Xcompiler=-a k.cu"],
        ),
        ({"link": "-Wl,-z,now -flto"}, [r"nvcc k.o '-Xcompiler=-Wl\,-z\,now' -Xcompiler=-flto"]),
        ({"link": "-Xlinker -rpath,/a -cudart shared"}, ["nvcc k.o -Xlinker -rpath,/a -cudart shared"]),
        ({"link": "-Wl,-rpath,/a /x/libx.a"}, ["g++ a.o -Wl,-rpath=/b:/a /x/libx.a"]),
    ],
)
def test_a_flag_counts_in_any_spelling(flags, lines):
    assert verified(lines, **flags) == ([], [])


@pytest.mark.parametrize(
    ("flags", "lines", "note"),
    [
        ({"nvcc": "-G"}, ["g++ a.cpp"], "-G had no effect: the build compiles no file"),
        ({"cxx": "-g"}, ["nvcc -gencode arch=compute_80,code=sm_80 k.cu"], "-g had no effect"),
        ({"cxx": "-O1"}, ["g++ -O1 -O3 a.cpp"], "-O1 had no effect: a later flag"),
        ({"cxx": "-fexceptions"}, ["g++ -fexceptions -fno-exceptions a.cpp"], "-fexceptions had no effect: a later"),
        ({"cxx": "-O2"}, ["g++ -shared a.o"], "No compile was seen, so -O2"),
        ({"cxx": "-O1"}, [], "No compiler command was seen"),
    ],
)
def test_a_doubt_is_a_note(flags, lines, note):
    found, (written,) = verified(lines, **flags)
    assert not found
    assert written.startswith(note)


@pytest.mark.parametrize(
    ("asked", "sentence"),
    [
        ({"compilers": {"clang 20": "a.o"}}, "Asked for gcc 12, but clang 20 built a.o"),
        ({"stdlib": "libc++"}, "Asked for libc++, but a.cpp was compiled with libstdc++"),
    ],
)
def test_the_other_axes_are_read_back(asked, sentence):
    (found,), _ = verified(["g++ -stdlib=libc++ -stdlib=libstdc++ a.cpp"], **asked)
    assert found.startswith(sentence)


@pytest.mark.parametrize(
    ("old", "new"),
    [("-DA=1 -DB=2", "-DA,B=2"), ("-Xcompiler -O2,-Wall", "-Xcompiler -O2 -Xcompiler -Wall")],
)
def test_another_grouping_of_the_same_options_is_no_change(old, new):
    assert flag_changes([command(f"nvcc {old} k.cu")], [command(f"nvcc {new} k.cu")]) == []


@pytest.mark.parametrize(
    ("item", "flags"),
    [("-DF(x)=(x -1)", ["-DF(x)=(x -1)"]), ('-DA="x -y" -DB=2', ['-DA="x -y"', "-DB=2"]), ("-O3 -g", ["-O3", "-g"])],
)
def test_a_recipes_flag_is_cut_only_outside_a_macros_value(item, flags):
    assert flag_list([item]) == flags
