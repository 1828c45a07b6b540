import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import in_process

from buildmatrix.matrix.archs import Target
from buildmatrix.matrix.recipe import FlagSet
from buildmatrix.matrix.shards import BuiltTogether, split
from buildmatrix.matrix.variant import Compiler, Variant


def units(sizes, widths=(1,)):
    def unit(version, number):
        targets = (Target(False, 80),) * widths[number * len(widths) // sizes[version]]
        variant = Variant("", {}, "13.0", None, Compiler("gcc", str(version)), "libstdc++", targets, FlagSet())
        return BuiltTogether((f"{version}.{number}",), variant)

    return [unit(version, number) for version, size in enumerate(sizes) for number in range(size)]


@given(st.lists(st.integers(1, 12), min_size=1, max_size=8), st.integers(1, 20))
def test_every_variant_is_in_one_shard_and_shards_are_about_even(sizes, count):
    shards = split(units(sizes), count)
    assert Counter(unit.keys for shard in shards for unit in shard) == Counter(unit.keys for unit in units(sizes))
    even = -(-sum(sizes) // count)
    assert len(shards) == count
    assert max(map(len, shards)) <= max(even + 1, even * 1.25)
    assert all(shards[: sum(sizes)]) or count > sum(sizes)


@pytest.mark.parametrize(("sizes", "count", "most"), [([4, 4], 2, 1), ([1, 4, 3], 2, 2), ([6, 6], 4, 1)])
def test_a_toolchain_stays_together(sizes, count, most):
    toolchains = [{unit.variant.compiler for unit in shard} for shard in split(units(sizes), count)]
    assert max(map(len, toolchains)) == most
    assert sum(map(len, toolchains)) == max(len(sizes), count)


def test_long_architecture_lists_are_shared_out():
    assert [sum(len(u.variant.targets) for u in shard) for shard in split(units([8], (1, 6)), 4)] == [7] * 4


@pytest.mark.parametrize(("variants", "options", "jobs"), [(3, [], 3), (300, [], 256), (300, ["--shards", "8"], 8)])
def test_the_github_matrix_is_one_line_within_githubs_limit(project, variants, options, jobs):
    project.host("[matrix.flags]\n" + "".join(f'f{n} = {{ cxx = "-DN={n}" }}\n' for n in range(variants)))
    (line,) = in_process("plan", "--format", "github", *options, cwd=project.path).out.splitlines()
    assert [job["shard"] for job in json.loads(line)["include"]] == [f"{n}/{jobs}" for n in range(1, jobs + 1)]


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b", "1/0"])
def test_a_shard_that_cannot_be_is_refused(project, shard):
    result = in_process("build", "--backend", "local", "--out", project.out, "--shard", shard, cwd=project.host().path)
    assert (result.code, "1/4" in result.err) == (2, True)


@pytest.mark.parametrize("line", ["time = 60", "memory = 4000", 'partition = "a\\n#SBATCH --x"'])
def test_slurm_settings_that_could_be_misread_are_refused(project, line):
    result = in_process("plan", cwd=project.host(f"[slurm]\n{line}").path)
    assert (result.code, f"slurm.{line.split()[0]}" in result.err) == (2, True)
