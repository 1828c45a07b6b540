"""Variants and artifacts pair by what they are, and sizes are held to the right budgets."""

from dataclasses import replace

import pytest
from runs import TEST, build, made_run, measure

from buildmatrix.binary.facts import Binary
from buildmatrix.execute.experiments.experiment import entries_of
from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.budgets import following_renames
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.variants.pairing import on_base_side, pair_entries
from buildmatrix.matrix.plan import Host, make_plan
from buildmatrix.matrix.recipe_file import load_recipe
from buildmatrix.report.views.as_json import comparison_json
from buildmatrix.results.records import Entry


def flags(**sets):
    return "[matrix.flags]\n" + "".join(f'{label} = {{ cxx = ["-D{name}"] }}\n' for label, name in sets.items())


def compilers(*names):
    return f"[matrix]\ncompiler = {list(names)}\n"


@pytest.mark.parametrize(
    ("base", "head", "pairs"),
    [
        (flags(a="X", b="Y"), flags(a="X", new="Z", c="Y"), "a:a b:c"),
        (flags(a="X"), flags(new="Z", c="X"), "a:c"),
        (flags(a="X", b="Y"), flags(a="X", b="Z"), "a:a b:b"),
        (flags(a="X", b="Y"), flags(a="Y", b="X"), "b:a a:b"),
        (flags(a="X", b="Y"), flags(a="Y", b="Y"), "a:a b:b"),
        (flags(a="X"), flags(a="Z", old="X"), "a:a a:old"),
        (flags(a="X", b="Y"), flags(a="X"), "a:a"),
        (flags(a="X", b="Y"), flags(a="X", b="Y") + '[baseline]\nflags = "b"', "a:a b:b"),
        (compilers("gcc@11", "clang@18"), compilers("clang@19", "gcc@12"), "clang@18:clang@19 gcc@11:gcc@12"),
        (compilers("gcc"), compilers("gcc@13", "gcc@12"), "gcc:gcc@12"),
        ('[matrix]\ncuda = ["12.4", "12.6"]', '[matrix]\ncuda = ["13.0", "12.8"]', "12.6:13.0 12.4:12.8"),
        ("", flags(fast="X") + "plain = {}", "default:plain"),
        ("", flags(a="X", b="Y"), "default:a"),
        (flags(fast="X") + "plain = {}", "", "plain:default"),
        ('[matrix.archs]\none = "8.0"', '[matrix.archs]\nwide = "8.0;9.0"\nampere = "8.0"', "one:ampere"),
    ],
)
def test_variants_pair_by_their_settings(tmp_path, base, head, pairs):
    def plan(matrix):
        (tmp_path / "buildmatrix.toml").write_text(f'schema = 1\n[project]\ncommand = "make"\n{matrix}\n')
        return make_plan(load_recipe(tmp_path / "buildmatrix.toml"), Host())

    old, new = plan(base), plan(head)
    entries = [on_base_side(entry) for entry in entries_of(old.variants)]
    found = pair_entries(entries, entries_of(new.variants), (old.baseline.id, new.baseline.id))
    assert " ".join(f"{a.removeprefix('base/')}:{b}" for a, b in found) == pairs


def test_an_override_follows_a_renamed_variant():
    entries = [Entry(key="base/old", id="old", label="old", side="base"), Entry(key="v", id="v", label="v")]
    run = made_run(entries=entries, pairs=[("base/old", "v")], gate={"overrides": [{"variant": "old", "size": "300%"}]})
    run.manifest.budgets = following_renames(run.manifest.budgets, entries, run.manifest.pairs)
    run.builds["v"] = build("v", size=3000)
    size = comparison_json(compare(run))["deltas"][0]
    assert (compare(run).verdict, size["verdict"], size["budget"], size["over_budget"]) == ("pass", "worse", 3, False)


@pytest.mark.parametrize(
    ("base", "head", "is_one_file"),
    [
        ("libwork-1.2.so", "libwork-2.0.so", True),
        ("libwork.so.1", "libwork.so.2.0.1", True),
        ("p/_C.cpython-311-x86_64-linux-gnu.so", "p/_C.abi3.so", True),
        ("dist/p-1.0-cp311-cp311-linux_x86_64.whl", "dist/p-1.1.dev3+g12ab-cp312-abi3-linux_x86_64.whl", True),
        ("libwork-3fa9c01d.so", "libwork-77b2e9aa.so", True),
        ("tool-1.0", "tool-1.1rc1", True),
        ("build/libwork.so", "out/lib/libwork.so", True),
        ("a.cpu.so", "a.cuda.so", False),
        ("kernels_80.so", "kernels_90.so", False),
    ],
)
def test_artifacts_pair_apart_from_version_tag_hash_and_folder(base, head, is_one_file):
    old, new = ([Binary("libother.so", 1), Binary(name, 1)] for name in (base, head))
    assert len(match_artifacts(old, new)) == (2 if is_one_file else 3)


def library(name, size):
    """Return a file of host code. A pair of sizes is its code and its padding."""
    code, padding = size if isinstance(size, tuple) else (size, 0)
    return Binary(name, code + padding, {"host code": code, "headers and padding": padding})


def sized(base, head, **settings):
    run = made_run(**settings)
    for key, sizes in (("base/v", base), ("v", head)):
        run.builds[key] = build(key, artifacts=[library(name, size) for name, size in sizes.items()])
    return compare(run)


@pytest.mark.parametrize("names", [("libfoo.v1.so", "libfoo.v2.so"), ("a.cpu.so", "a.cuda.so")])
def test_two_artifacts_never_share_a_name(names):
    first, second = names
    moved = sized({first: 100_000, second: 400_000}, {first: 400_000, second: 100_000})
    assert [(delta.name, delta.verdict) for delta in moved.violations] == [(first, "worse")]
    gone = sized({first: 100_000, second: 100_000}, {second: 100_000})
    assert [(delta.name, delta.verdict) for delta in gone.violations] == [(first, "missing")]


@pytest.mark.parametrize(
    ("base", "head", "gate", "code"),
    [
        (15_000, 15_400, {}, 0),
        (15_000, (15_400, 4096), {}, 0),
        (15_000, 19_000, {}, 1),
        (15_000, (15_000, 9000), {}, 1),
        (300, 1_200, {}, 1),
        (15_000, 15_001, {"size": "0%"}, 1),
        (15_000, 15_400, {"max_size": "15.2 kB"}, 1),
    ],
)
def test_size_has_a_floor(base, head, gate, code):
    assert sized({"lib.so": base}, {"lib.so": head}, gate=gate).exit_code() == code


def test_several_artifacts_may_each_cross_a_page():
    assert sized({"a.so": 15_000, "b.so": 15_000}, {"a.so": (15_100, 4096), "b.so": (15_100, 4096)}).verdict == "pass"


@pytest.mark.parametrize("others", [{}, {"libother.so": 50_000}])
@pytest.mark.parametrize(
    "settings",
    [
        {"accepted": ["libwork.so"]},
        {"accepted": ["size:out/libwork*"]},
        {"accepted": ["v"]},
        {"gate": {"overrides": [{"name": "libwork.so", "size": "400%"}]}},
    ],
)
def test_an_artifact_is_accepted_or_overridden_by_its_name(settings, others):
    base, head = ({"out/libwork.so": size} | others for size in (100_000, 400_000))
    assert (sized(base, head).verdict, sized(base, head, **settings).verdict) == ("fail", "pass")


def test_accepting_one_artifact_does_not_hide_a_new_one():
    base, head = {"a.so": 100_000}, {"a.so": 400_000, "b.so": 90_000}
    assert sized(base, head, accepted=["a.so"]).verdict == "fail"


def test_each_pattern_that_matches_nothing_is_said():
    overrides = [{"name": "libtypo.so", "size": "9%"}, {"variant": "gone", "size": "9%"}, {"name": "a*", "size": "9%"}]
    comparison = sized({"a.so": 100_000}, {"a.so": 400_000}, accepted=["size", "nope"], gate={"overrides": overrides})
    assert [text for text in comparison_json(comparison)["findings"] if "matches nothing" in text] == [
        "The override for name libtypo.so matches nothing.",
        "The override for variant gone matches nothing.",
        "--accept nope matches nothing. Check its spelling.",
    ]


@pytest.mark.parametrize(("twin", "both", "axes"), [(1.03, 1.06, ["compiler"]), (1.0, 1.5, ["compiler", "flags"])])
def test_an_axis_is_needed_only_if_the_twins_intervals_differ(twin, both, axes):
    times = {"gcc-a": 1.0, "gcc-b": 1.0, "clang-a": twin, "clang-b": both}
    entries = [
        Entry(key=key, id=key, label=key, axes=dict(zip(("compiler", "flags"), key.split("-"), strict=True)))
        for key in times
    ]
    run = made_run("run", entries=entries, pairs=[("gcc-a", key) for key in list(times)[1:]], baseline="gcc-a")
    for key, seconds in times.items():
        measure(run, key, {TEST: seconds}, blocks=10)
    for process in run.processes:
        if process.variant == "clang-a":
            noise = 1.04 if process.block % 2 else 1 / 1.04
            process.cells = {TEST: replace(process.cells[TEST], runtime=twin * noise)}
    (delta,) = [delta for delta in compare(run).deltas if (delta.variant, delta.metric) == ("clang-b", "runtime")]
    assert (delta.verdict, delta.axes) == ("worse", axes)
