"""`track` on real repositories, with real compilers."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from projects import CUDA_COMMAND, KERNEL, LOAD, WORK, buildmatrix, eventually, in_process

from buildmatrix.results.history import History

SYSTEM = '[environment]\ntools = "system"\n'
# A slower machine makes every call take longer, on both sides of a night.
SUITE = (
    LOAD
    + """
def test_spin(benchmark):
    calls = range(8 if os.path.exists("SLOW_MACHINE") else 1)
    benchmark(lambda: [library.spin() for _ in calls])
"""
)


def sized(kilobytes, rounds=1):
    return {"work.cpp": f"#define ROUNDS {rounds}\n{WORK}\nchar table[{kilobytes}000] = {{1}};\n"}


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history"


@pytest.fixture
def track(project, history):
    return lambda: project("track", "--history", history)


def raised(result):
    return [(s["metric"], s["name"], s["cause"], s["commit"]) for s in result.json["signals"]]


def report_of(result, history):
    return (history / result.json["nights"][-1]["report"]).read_text()


def records(history):
    return {path: path.read_bytes() for path in history.glob("*/*")}


def test_a_slowdown_and_a_creep_are_each_raised_once_through_a_broken_commit_and_a_new_machine(project, track, history):
    slow_machine = history.with_name("slow-machine")
    suite = SUITE.replace("SLOW_MACHINE", str(slow_machine))
    project.host(SYSTEM + '[gate]\nruntime = "30%"\nsize = "5%"\nbuild_time = "1000%"\n', suite=suite)
    first = project.write(sized(1000)).commit()
    assert track().code == 0

    project.write(sized(1030)).commit("Grow a little")
    project.write({"work.cpp": "not C++"}).commit("Break it")
    broken = track()
    assert (broken.code, raised(broken)) == (3, [])
    assert "broken variant" in report_of(broken, history)

    project.write(sized(1030)).commit("Mend it")
    slow = project.write(sized(1030, rounds=3)).commit("Go <b>slower</b>")
    project.write({"README.md": "Words."}).commit()
    slow_machine.touch()
    night = track()
    assert (night.code, raised(night)) == (1, [("runtime", "test_work.py::test_spin", "commit", slow)])
    assert night.json["signals"][0]["ratio"] == pytest.approx(3, rel=0.4)
    first_night, *_ = History(history).read()
    (on_the_old_machine,) = first_night.variants[0].readings["runtime"].values()
    assert night.json["signals"][0]["base"] > 2 * on_the_old_machine.value
    assert "`Go <b>slower</b>`" in report_of(night, history)

    # The slowdown moved the reference, and the benchmark has a new name. The first 3% must still count.
    before = records(history)
    project.write(sized(1060, rounds=3) | {"suite/test_work.py": suite.replace("test_spin", "test_turn")}).commit()
    night = track()
    assert (night.code, raised(night)) == (1, [("size", "total", "creep", None)])
    assert night.json["signals"][0]["good"] == first

    project.write({"README.md": "More words."}).commit()
    quiet = track()
    assert (quiet.code, raised(quiet)) == (0, [])
    assert before.items() <= records(history).items()
    page = (history / "index.html").read_text()
    data = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    (line,) = [line for line in data["variants"][0]["times"] if line["metric"] == "runtime"]
    assert (line["name"], line["breaks"]) == ("test_work.py::test_turn", [])


def test_a_benchmark_that_comes_back_is_held_to_the_time_that_it_had(project, track):
    command = "cp $BUILDMATRIX_ARTIFACTS/times.json $BUILDMATRIX_RESULTS"
    project.host(f'{SYSTEM}[bench]\ncommand = "{command}"\n[gate]\nbuild_time = "1000%"\n')

    def night(**times):
        project.write({"times.json": json.dumps(times)}).commit()
        return track()

    night(x=1, y=1)
    assert [(s["name"], s["head"]) for s in night(x=1).json["signals"]] == [("y", None)]
    back = night(x=1, y=2)
    assert (raised(back), back.json["nights"][0]["unchecked"]) == ([("runtime", "y", "range", None)], 0)


def test_a_first_night_says_which_benchmarks_gave_no_time(project, track):
    project.host(SYSTEM, suite="def test_lost(benchmark):\n    raise KeyError('x')\n").commit()
    (night,) = track().json["nights"]
    assert night["unchecked"] == 1 and "test_lost" in night["notes"][0] and "KeyError" in night["notes"][0]


def test_the_reference_is_built_with_its_own_locks_so_a_slower_package_is_put_down_to_the_tools(
    project, track, history
):
    def locked_to(version):
        suite = """
        import time, six
        def test_wait(benchmark):
            benchmark(time.sleep, 0.001 if six.__version__ == "1.16.0" else 0.005)
        """
        project.host(f'[environment]\npip = ["six=={version}"]\n[gate]\nbuild_time = "1000%"\n', suite=suite)

    # Git does not see the recipe, so that the two commits are alike in all but what their packages resolve to.
    locked_to("1.16.0")
    project.write({".gitignore": "buildmatrix.toml"}).commit()
    assert track().code == 0
    locked_to("1.17.0")
    project.commit("Nothing")
    night = track()
    assert raised(night) == [("runtime", "test_work.py::test_wait", "tools", None)]
    assert "six 1.16.0 → 1.17.0" in report_of(night, history)


class TestWithoutASuite:
    RULES = SYSTEM + '[gate]\nbuild_time = "1000%"\n'

    @pytest.fixture
    def track(self, project, history):
        return lambda *arguments: in_process(
            "track", "--history", history, "--format", "json", *arguments, cwd=project.path
        )

    @pytest.fixture
    def first(self, project):
        return project.host(self.RULES).write(sized(100)).commit()

    def test_a_repeated_night_adds_nothing_and_raises_nothing_again(self, project, track, history, first):
        track()
        project.write(sized(200)).commit()
        assert track().code == 1
        before = records(history)
        (history / "index.html").unlink()
        again = track()
        assert (again.code, raised(again), records(history)) == (0, [], before)
        assert (history / "index.html").is_file()

    def test_a_killed_night_is_not_there_and_the_next_raises_its_signal(self, project, track, history, first, tmp_path):
        track()
        before, started = records(history), tmp_path / "started"
        waiting = f"touch {started}; while test -e {tmp_path}/hold; do sleep 0.1; done; "
        project.host(self.RULES, command=waiting + "$CXX -fPIC -shared work.cpp -o libwork.so")
        grown = project.write(sized(200)).commit()
        (tmp_path / "hold").touch()
        command = [sys.executable, "-m", "buildmatrix", "track", "--history", history, "--out", tmp_path / "killed"]
        with subprocess.Popen(command, cwd=project.path, start_new_session=True) as process:
            eventually(started.exists)
            os.killpg(process.pid, signal.SIGKILL)
        (tmp_path / "hold").unlink()
        assert records(history) == before
        assert raised(track()) == [("size", "total", "commit", grown)]

    def test_filling_backwards_raises_what_is_new_and_no_more(self, project, track, history, first):
        early = project.write(sized(150)).commit()
        project.git("tag", "v2")
        late = project.write(sized(200)).commit()
        project.write({"README.md": "Words."}).commit()
        assert raised(track("--commit", "HEAD", "--commit", "v2")) == [("size", "total", "commit", late)]
        filled = track("--commit", late, "--commit", "v2", "--commit", first)
        assert raised(filled) == [("size", "total", "commit", early)]
        assert [night["commit"] for night in filled.json["nights"]] == [first, early, late]

    def test_a_gain_moves_the_reference_so_that_its_loss_is_a_signal(self, project, track, first):
        track()
        project.write(sized(50)).commit()
        assert track().code == 0
        back = project.write(sized(100)).commit()
        assert raised(track()) == [("size", "total", "commit", back)]

    def test_a_culprit_inside_a_merge_is_found_and_the_time_limit_leaves_a_range(self, project, track, history, first):
        track()
        shutil.copytree(history, history.with_name("hurried"))
        project.git("switch", "--quiet", "--create", "topic")
        project.write({"a.txt": "a"}).commit()
        grown = project.write(sized(200)).commit()
        project.write({"b.txt": "b"}).commit()
        project.git("switch", "--quiet", "main")
        project.write({"c.txt": "c"}).commit()
        project.git("merge", "--quiet", "--no-ff", "--message", "Merge", "topic")
        assert raised(track()) == [("size", "total", "commit", grown)]
        hurried = project("track", "--history", history.with_name("hurried"), "--bisect-time", "0.000001 s")
        assert (hurried.code, raised(hurried)) == (1, [("size", "total", "range", None)])

    def test_a_renamed_variant_is_followed_and_a_dropped_one_is_raised(self, project, track):
        def flags(**sets):
            tables = "".join(f'[matrix.flags.{name}]\ncxx = ["{flag}"]\n' for name, flag in sets.items())
            return project.host(self.RULES + tables).commit()

        flags(one="-DONE", two="-DTWO")
        track()
        flags(one="-DONE", second="-DTWO")
        assert track().json["signals"] == []
        dropped = flags(one="-DONE")
        (found,) = track().json["signals"]
        assert (found["variant"], found["head"], found["commit"]) == ("two", None, dropped)

    def test_creep_beside_a_culprit_is_raised_too(self, project, track):
        project.host(self.RULES).write(sized(1000)).commit()
        track()
        *_, jump = (project.write(sized(kilobytes)).commit() for kilobytes in (1015, 1030, 1200))
        assert raised(track()) == [("size", "total", "commit", jump), ("size", "total", "creep", None)]

    def test_a_reference_that_no_longer_builds_is_compared_by_its_record(self, project, track, tmp_path):
        (tmp_path / "outside.h").touch()
        source = f'#include "{tmp_path}/outside.h"\n{sized(100)["work.cpp"]}'
        project.host(self.RULES).write({"work.cpp": source}).commit()
        track()
        (tmp_path / "outside.h").unlink()
        project.write(sized(200)).commit()
        assert raised(track()) == [("size", "total", "range", None)]

    def test_a_shallow_clone_is_deepened_and_a_force_push_is_a_gap(self, project, track, history, first, tmp_path):
        track()
        grown = project.write(sized(200)).commit()
        project.git("clone", "--quiet", "--depth=1", project.path.as_uri(), tmp_path / "clone")
        night = in_process("track", "--history", history, "--format", "json", cwd=tmp_path / "clone")
        assert raised(night) == [("size", "total", "commit", grown)]
        project.git("checkout", "--quiet", "--orphan", "rewritten")
        project.commit("Start again")
        assert "force-push" in report_of(track(), history)

    def test_max_size_is_raised_once(self, project, track, first):
        track()
        project.host(self.RULES + 'max_size = "50 kB"\n').write(sized(100)).commit()
        assert raised(track()) == [("size", "total", "limit", None)]
        project.write(sized(101)).commit()
        assert track().code == 0

    def test_a_lost_gpu_and_a_hazard_are_signals(self, project, track, history):
        def recipe(archs, flag):
            matrix = f'[matrix.archs]\nships = "{archs}"\n'
            project.recipe(
                f"{CUDA_COMMAND} {flag}",
                self.RULES + 'size = "900%"\ngpus = ["T4"]\nfail_on = ["line_info"]\n' + matrix,
            )
            return project.write({"kernel.cu": KERNEL}).commit()

        recipe("7.5 8.0", "")
        track()
        lost = recipe("8.0", "")
        lines = recipe("8.0", "-lineinfo")
        night = track()
        assert raised(night) == [("coverage", "T4", "commit", lost), ("hazard", "line_info", "commit", lines)]
        assert "-lineinfo" in report_of(night, history)

    def test_one_source_with_another_compiler_is_put_down_to_the_tools(self, project, track, history, install):
        source = WORK + "char table[__GNUC__ == 11 ? 200000 : 100000] = {1};"
        project.host(self.RULES).write({"work.cpp": source}).commit()
        track()
        project.commit("Nothing")
        path = f"{install('gxx=11')}:{os.environ['PATH']}"
        night = project("track", "--history", history, PATH=path)
        assert (night.code, raised(night)) == (1, [("size", "total", "tools", None)])
        assert "→ gcc 11." in report_of(night, history)
        assert project("track", "--history", history, PATH=path).code == 0

    def test_a_folder_with_other_things_is_refused(self, project, history, first):
        history.mkdir()
        (history / "index.html").write_text("Mine.")
        refused = buildmatrix("track", "--history", history, cwd=project.path)
        assert (refused.code, (history / "index.html").read_text()) == (2, "Mine.")
        assert "index.html" in refused.err
