"""What a real suite leaves unchecked, and what a real linker adds to a file."""

from projects import SUITE, WORK

SKIPPED = """
@pytest.mark.skip(reason="not here")
def test_plain(): pass
@pytest.mark.skip(reason="not here")
def test_timed(benchmark): benchmark(int)
"""


def test_a_skipped_benchmark_is_unchecked_and_a_skipped_plain_test_is_not(project):
    project.host(suite=SUITE.partition("def test_spin")[0] + SKIPPED).commit()
    result = project.write({"work.cpp": WORK + "int more = 1;"})("gate", "--base", "main", "--strict")
    assert (result.code, result.json["verdict"]) == (5, "inconclusive")
    assert [row["name"] for row in result.json["unchecked"]] == ["test_work.py::test_timed"]


def test_a_small_function_that_crosses_a_page_is_within_the_size_budget(project):
    def with_filler(size):
        return {"work.cpp": WORK + f'asm(".text\\n.skip {size}\\n");\n'}

    project.host().write(with_filler(3500)).commit()
    size = project.write(with_filler(4100))("gate", "--base", "main").delta("size")
    assert (size["verdict"], size["head"] - size["base"] >= 4096) == ("same", True)


def test_another_baseline_takes_no_variant_away_from_a_matrix_of_one_change_at_a_time(project):
    matrix = '[matrix]\nstrategy = "one-at-a-time"\ncompiler = ["gcc@12", "clang@20"]\n'
    matrix += '[matrix.flags]\na = {}\nb = { cxx = ["-DB"] }\n[gate]\nbuild_time = "900%"\n'
    project.host(matrix).commit()
    result = project.host(matrix + '[baseline]\ncompiler = "clang@20"')("gate", "--base", "main")
    assert result.code == 0
    assert all(delta["variant"] == delta.get("base_variant", delta["variant"]) for delta in result.json["deltas"])
    assert "leaves out gcc@12-b" in result.findings
