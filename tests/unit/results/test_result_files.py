"""`compare` on other tools' files, from the command line's entry point."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from projects import Result

from buildmatrix import main
from buildmatrix.results.formats.files import MAX_BYTES


def pytest_benchmark(times, **machine):
    rows = [{"name": "same", "fullname": name, "stats": {"median": t, "mean": 99}} for name, t in times.items()]
    return json.dumps({"machine_info": machine, "benchmarks": rows}, indent=1)


def google(times):
    rows = [{"name": name, "real_time": t * 1e3, "cpu_time": 99, "time_unit": "ms"} for name, t in times.items()]
    return json.dumps({"context": {}, "benchmarks": rows}, indent=1)


def nvbench(times):
    def state(name, seconds):
        summary = {"tag": "nv/cold/time/gpu/mean", "data": [{"name": "value", "value": str(seconds)}]}
        return {"name": name, "is_skipped": False, "summaries": [summary]}

    benchmark = {"name": "copy", "states": [state(*item) for item in times.items()]}
    return json.dumps({"meta": {}, "devices": [], "benchmarks": [benchmark]}, indent=1)


def metrics(values):
    return json.dumps({"name": "cpu", "environ": {}, "metrics": values}, indent=1, ensure_ascii=False)


def torchbench(times):
    return metrics({f"{name}_latency": seconds * 1e3 for name, seconds in times.items()})


def suite(cases):
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites><testsuite>\n{cases}\n</testsuite></testsuites>'


def junit(times):
    return suite("\n".join(f'<testcase classname="c" name="{name}" time="{t}"/>' for name, t in times.items()))


WRITERS = [pytest_benchmark, google, nvbench, torchbench, junit]


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, *options):
        names = []
        for name, side in (("old", old), ("new", new)):
            path = side if isinstance(side, Path) else tmp_path / (f"{name}s" if isinstance(side, list) else name)
            if isinstance(side, list):
                path.mkdir(exist_ok=True)
                for number, text in enumerate(side):
                    (path / f"{number}.json").write_text(text)
            elif not isinstance(side, Path):
                path.write_bytes(side if isinstance(side, bytes) else side.encode())
            names.append(str(path))
        code = main(["compare", *names, "--format", "json", *options])
        return Result(code, *capsys.readouterr())

    return run


def verdicts(result):
    return [delta["verdict"] for delta in result.json["deltas"]]


@pytest.mark.parametrize("write", WRITERS)
def test_one_file_a_side_is_judged_by_the_threshold_in_seconds(compare, write):
    old, new = write({"one": 2.0, "two": 2.0, "six": 2.0}), write({"one": 2.1, "two": 2.5, "six": 1.0, "ten": 1.0})
    result = compare(old, new)
    assert (result.code, verdicts(result)) == (1, ["same", "worse", "better", "added"])
    assert [result.delta("runtime", "two")[key] for key in ("base", "head", "ratio")] == pytest.approx([2, 2.5, 1.25])
    assert "noise is unknown" in result.findings
    assert compare(old, new, "--threshold", "30%").code == 0
    assert "2.00 s" in compare(old, new, "--format", "markdown").out


@pytest.mark.parametrize("write", WRITERS)
def test_files_with_nothing_in_common_never_pass(compare, write):
    result = compare(write({"one": 1.0}), write({"two": 1.0}))
    assert (result.code, verdicts(result)) == (1, ["missing", "added"])
    assert "one" in result.findings


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "padded": lambda text: f"\n\n{text}\n\0\0".encode(),
    "after a program's own lines": lambda text: f"[info] Running ./bench\n{text}\n".encode(),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("write", WRITERS)
def test_a_file_saved_another_way_is_the_same_file(compare, write, way):
    text = write({"caf\xe9": 1.0})
    assert verdicts(compare(text, SAVED[way](text))) == ["same"]


@pytest.mark.parametrize("write", WRITERS)
def test_a_file_cut_anywhere_is_refused_by_name(compare, write, tmp_path):
    text = write({"one": 1.0})
    for length in range(0, len(text), 13):
        result = compare(text, text[:length])
        assert (result.code, result.err.startswith(f"error: {tmp_path / 'new'}: ")) == (2, True)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "median"]), inner),
    max_leaves=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.sampled_from(WRITERS[:4]), JSON, st.randoms())
def test_any_value_in_any_place_is_read_or_refused(compare, write, value, chance):
    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
            yield node, key
            yield from places(node[key])

    data = json.loads(write({"one": 1.0}))
    node, key = chance.choice(list(places(data)))
    node[key] = value
    result = compare(write({"one": 1.0}), json.dumps(data), "--format", "markdown")
    assert result.code in (0, 1, 2), result.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ('{"a": 1}', "no known format"),
        ("<html/>", "not JUnit"),
        (suite(""), "no results"),
        (b"\x1f\x8b\x08", "compressed"),
        (google({"a": 1}) + "\n" + google({"a": 1}), "several JSON documents"),
        ('{"devices": [], "benchmarks": [{"states": {}}]}', "2021"),
        ('<!DOCTYPE t [<!ENTITY a "b">]><testsuite><testcase name="&a;"/></testsuite>', "entities"),
        ('{"a":' + "[" * 100_000, "damaged"),
        (junit({"a": 1}), "of one kind"),
    ],
    ids=lambda value: value if len(value) < 25 else "file",
)
def test_what_cannot_be_compared_is_refused_with_its_cause(compare, text, cause):
    result = compare(google({"a": 1}), text)
    assert (result.code, cause in result.err, "new" in result.err) == (2, True, True)


def test_a_file_past_the_limit_is_refused_unread(compare, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert "512 MiB" in compare(tmp_path / "huge", "").err


def test_several_files_a_side_get_the_verdict_rule(compare, tmp_path, capsys):
    chance = random.Random(1)

    def files(level):
        return [
            pytest_benchmark({"steady": level * chance.gauss(1, 0.01), "wild": chance.uniform(1, 2)}) for _ in range(10)
        ]

    stalled = [*files(1)[1:], pytest_benchmark({"steady": 3.0, "wild": 1.0})]
    result = compare(files(1), stalled, "--strict")
    assert (result.code, verdicts(result)) == (5, ["same", "inconclusive"])
    assert "noise is unknown" not in result.findings
    slower = compare(files(1), files(1.1)).delta("runtime", "steady")
    assert (slower["verdict"], slower["samples"]) == ("worse", 10)
    assert 1.05 < slower["low"] <= slower["ratio"] <= slower["high"] < 1.15
    listed = ",".join(map(str, (tmp_path / "news").iterdir()))
    assert main(["compare", f"{tmp_path}/olds/*.json", listed]) == 1
    assert capsys.readouterr().out.count("(10 files)") == 2


def test_other_hardware_gives_no_verdict_on_time_and_another_host_name_is_pointed_out(compare):
    old = pytest_benchmark({"a": 1}, node="one", cpu={"brand_raw": "Xeon"})
    for cpu, verdict in (("EPYC", "inconclusive"), ("Xeon", "worse")):
        result = compare(old, pytest_benchmark({"a": 2}, node="two", cpu={"brand_raw": cpu}))
        assert (verdicts(result), "different machines" in result.findings) == ([verdict], True)


def test_torchbench_units_rates_and_errors(compare):
    memory = "model=m, test=eval, metric=gpu_peak_mem"
    old = {memory: 1, "m_throughput": 100, "m_tflops": 10, "a_cmem": 0.5, "b_latency": "err", "c_latency": "err"}
    new = {memory: 2, "m_throughput": 50, "m_tflops": 20, "a_cmem": "CUDA OOM", "b_latency": "err", "c_latency": 1}
    result = compare(metrics(old), metrics(new))
    assert verdicts(result) == ["worse", "worse", "better", "missing", "not_measured", "not_measured"]
    assert (result.delta("gpu_memory")["head"], result.delta("throughput", "m_thr")["ratio"]) == (2 << 30, 0.5)
    assert "CUDA OOM" in result.delta("cpu_memory")["note"]
    assert compare(metrics({"a_latency": 1}), metrics({"a_latency": "CUDA OOM"})).code == 1
    assert compare(metrics(new), metrics(new)).code == 0


def test_google_benchmarks_repetitions_aggregates_and_rates(compare):
    def file(rate, *more):
        rows = [{"name": "BM_a", "real_time": time, "iterations": 9, "items_per_second": rate} for time in (1, 2, 9)]
        rows += [{"name": f"BM_a_{kind}", "real_time": 50} for kind in ("mean", "stddev", "cv")]
        rows += [{"name": "BM_mean", "real_time": 3, "time_unit": "us", "counter": "NAN"}, {"name": "BM_a_BigO"}]
        rows += [
            {"name": f"BM_b_{k}", "real_time": t, "run_type": "aggregate"} for k, t in (("mean", 9), ("median", 4))
        ]
        return json.dumps({"benchmarks": [*rows, *more]}).replace('"NAN"', "-NaN")

    result = compare(file(10), file(5))
    times = {delta["name"]: delta["head"] for delta in result.json["deltas"] if delta["metric"] == "runtime"}
    assert times == pytest.approx({"BM_a": 2e-9, "BM_mean": 3e-6, "BM_b": 4e-9})
    assert (result.code, result.delta("throughput")["verdict"]) == (1, "worse")
    broken = {"name": "BM_a", "error_occurred": True, "error_message": "no device", "real_time": 0}
    assert "no device" in compare(file(10), file(10, broken)).findings


@pytest.mark.parametrize(
    "rows",
    [
        [("BM_a", 8, {}), ("BM_a_stddev", 0.1, {})],
        [("BM_a", 8, {}), ("BM_a", 8, {}), ("BM_a_median", 99, {})],
        [("BM_a_median", 8, {}), ("BM_a_stddev", 0.1, {})],
        [("BM_a_mean", 8, {}), ("BM_a_stddev", 0.1, {}), ("BM_a_cv", 0.01, {})],
        [("BM_a", 8, {"run_type": "aggregate"})],
        [("BM_a_max", 8, {"run_type": "aggregate", "aggregate_name": "max"})],
    ],
)
def test_google_benchmarks_aggregates_are_no_benchmarks_and_stand_in_for_absent_repetitions(compare, rows):
    def file(rows):
        rows = [{"name": name, "real_time": time, "iterations": 900} | more for name, time, more in rows]
        return json.dumps({"benchmarks": rows})

    plain = file([("BM_a", 4, {"run_type": "iteration"})])
    for old, new, ratio in ((plain, file(rows), 2), (file(rows), plain, 0.5)):
        assert [(delta["name"], delta["ratio"]) for delta in compare(old, new).json["deltas"]] == [("BM_a", ratio)]


def test_junit_skips_failures_and_absent_times(compare):
    def file(first, second, time):
        return suite(
            f'<testcase name="a" time="0.001">{first}</testcase><testcase name="b" time="1,234.5">{second}</testcase>'
            f'<testsuite name="inner"><testcase name="c"/><testcase name="d" time="{time}"/></testsuite>'
        )

    result = compare(file("<skipped/>", "", 0.001), file("", "<failure>\x1b[31m&#27;</failure>", 0.003))
    assert verdicts(result) == ["not_measured", "missing", "not_measured", "same"]
    assert result.json["deltas"][1]["base"] == 1234.5
    untimed = suite('<testcase name="a"/>')
    assert compare(untimed, untimed).json["verdict"] == "inconclusive"


def test_junit_shows_where_the_time_goes(compare):
    def file(seconds):
        return junit({f"test_qr[{n}]": seconds for n in range(40)} | {"test_big": 90, "test_small": 1})

    report = compare(file(5), file(20)).json
    assert report["slowest_tests"][0]["name"] == "c::test_big"
    assert report["families"][1] == {"name": "c::test_qr[*", "tests": 40, "base": 200, "head": 800, "ratio": 4}
    assert "test_qr" in compare(file(5), file(20), "--format", "terminal").out.partition("Families that")[2]


def test_what_pytest_really_writes(compare, tmp_path):
    (tmp_path / "test_real.py").write_text("def test_sum(benchmark):\n    benchmark.pedantic(sum, [range(99)])\n")
    options = ["-q", "-c", os.devnull, "-p", "no:cacheprovider", "--benchmark-json=b.json", "--junitxml=j.xml"]
    command = [sys.executable, "-m", "pytest", "-p", "pytest_benchmark.plugin", *options, "test_real.py"]
    env = {name: value for name, value in os.environ.items() if "XDIST" not in name}  # or nothing is timed
    subprocess.run(command, cwd=tmp_path, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, check=True)
    for name in ("b.json", "j.xml"):
        assert compare(tmp_path / name, tmp_path / name).delta("runtime", "test_sum")["verdict"] == "same"


def test_pytest_benchmark_files_of_any_age_give_their_medians(compare):
    def file(stats, **top):
        rows = [{"name": "test_a", "fullname": f"{module}.py::test_a", "stats": stats} for module in "xy"]
        return json.dumps({"benchmarks": rows, **top})

    without_samples = file({"median": 2.0, "rounds": 9}, machine_info={"node": "one"})
    with_some_samples = file({"median": 1.996, "rounds": 9, "data": [7.0]}, machine_info={"node": "one", "cpu": {}})
    result = compare(without_samples, with_some_samples)
    assert (result.code, verdicts(result)) == (0, ["same", "same"])
    assert result.delta("runtime", "y.py::test_a")["ratio"] == pytest.approx(0.998)


def test_google_benchmark_rows_have_their_own_units_and_only_real_time_counts(compare):
    def file(*times):
        rows = [
            {"name": f"BM_{index}/manual_time", "real_time": time, "cpu_time": 5, "time_unit": unit}
            for index, (time, unit) in enumerate(times)
        ]
        return json.dumps({"context": {}, "benchmarks": rows})

    result = compare(file((4, "s"), (3, "us"), (8, "ns")), file((400, "ms"), (3000, "ns"), (0.8, "us")))
    assert [delta["ratio"] for delta in result.json["deltas"]] == pytest.approx([0.1, 1, 100])
    assert (result.code, verdicts(result)) == (1, ["better", "same", "worse"])


def test_nvbench_states_are_told_apart_by_device_and_skipped_ones_are_not_measured(compare):
    def file(seconds):
        data = json.loads(nvbench({"Device=0 T=F32": seconds, "Device=1 T=F32": 2 * seconds}))
        states = data["benchmarks"][0]["states"]
        states[0]["summaries"].insert(0, {"tag": "nv/cold/time/cpu/mean", "data": [{"name": "value", "value": "9"}]})
        states.append({"name": "Device=0 T=F64", "is_skipped": True, "skip_reason": "Too large.", "summaries": None})
        return json.dumps(data)

    result = compare(file(0.001), file(0.001002))
    assert (result.code, verdicts(result)) == (0, ["same", "same", "not_measured"])
    assert [result.delta("runtime", f"Device={n} T=F32")["base"] for n in (0, 1)] == [0.001, 0.002]


def test_junit_cases_that_one_side_skips_are_no_change_in_speed(compare):
    def file(outcome, time):
        return suite(
            '<testcase classname="Cpu" name="test_sum" time="3"/>'
            f'<testcase classname="Gpu" name="test_sum" time="{time}">{outcome}</testcase>'
        )

    ran, skipped = file("", 40), file('<skipped message="no GPU"/>', 0.001)
    assert compare(ran, skipped).delta("runtime", "Cpu::test_sum")["verdict"] == "same"
    assert compare(skipped, ran).delta("runtime", "Gpu::test_sum")["verdict"] == "not_measured"
    assert compare(ran, skipped).delta("runtime", "Gpu::test_sum")["verdict"] == "missing"
