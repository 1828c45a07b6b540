import json

import pytest
from projects import ROOT

from buildmatrix import main
from buildmatrix.errors import InputError
from buildmatrix.execute.job import make_spec
from buildmatrix.matrix.plan import Host, make_plan
from buildmatrix.matrix.recipe import Recipe
from buildmatrix.matrix.recipe_file import load_recipe
from buildmatrix.matrix.toolkits import packages_for_torch

HEAD = "schema = 1\n[project]\n"


@pytest.fixture
def plan(tmp_path):
    def make(text, only=(), host=None):
        (tmp_path / "r.toml").write_bytes(text if isinstance(text, bytes) else (HEAD + text).encode())
        return make_plan(load_recipe(tmp_path / "r.toml"), host or Host(), only)

    return make


MATRIX = """
[matrix]
compiler = ["gcc@12", "clang@20"]
archs = { one = "8.0", two = "8.0;9.0" }
flags = { plain = {}, fast = { nvcc = "--use_fast_math" } }
"""


def ids(plan):
    return [variant.id for variant in plan.variants]


def test_the_smallest_recipe_has_one_variant(plan):
    assert ids(plan("")) == ["default"]


def test_product_with_exclusion_and_baseline(plan):
    planned = plan(MATRIX + 'exclude = [{ compiler = "clang-20", flags = "fast" }]\n[baseline]\narchs = "two"')
    assert len(planned.variants) == 6
    assert "clang@20-one-fast" not in ids(planned)
    assert planned.baseline.id == "gcc@12-two-plain"


def test_one_at_a_time(plan):
    expected = ["gcc@12-one-plain", "clang@20-one-plain", "gcc@12-two-plain", "gcc@12-one-fast"]
    assert ids(plan(MATRIX + 'strategy = "one-at-a-time"')) == expected


def test_only_takes_globs_and_labels(plan):
    assert ids(plan(MATRIX, ["clang*two*"])) == ["clang@20-two-plain", "clang@20-two-fast"]
    assert "stands in" in plan(MATRIX, ["fast"]).notes[0]
    with pytest.raises(InputError, match="matches no variant"):
        plan(MATRIX, ["icc*"])


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        ('cuda = "13.0"\narchs = "7.0"', ["last", "12.9"]),
        ('cuda = "12.6"\narchs = "12.0"', ["12.8", "9.0+PTX"]),
        ('cuda = "12.1"\ncompiler = "gcc@13"', ["up to 12"]),
        ('compiler = "gcc@12"\nstdlib = "libc++"', ["gcc cannot", "clang"]),
        ('archs = "10.0;10.0f"', ["together"]),
        ('cuda = "12.8"\ntorch = "2.14.1"', ["13.0", "refuses"]),
        ('cuda = "12.8"\ntorch = "2.11.0+cu128"\ncompiler = "clang@19"', ["torch", "18"]),
        ('cuda = "12.8"\ntorch = "2.11.0+cu128"\ncompiler = "gcc@14"', ["torch", "13"]),
        ('torch = "2.9.1+rocm6.4"', ["not for NVIDIA", "record"]),
        ('torch = "2.1.2"\npython = "3.12"', ["no wheel", "3.11"]),
        ('cuda = "12.7"', ["no CUDA 12.7"]),
        ('archs = "8.1"', ["No known toolkit"]),
    ],
)
def test_the_impossible_is_unsupported_with_its_reason(plan, matrix, words):
    (variant,) = plan(f"[matrix]\n{matrix}").variants
    assert all(word in variant.unsupported for word in words)


@pytest.mark.parametrize(
    "matrix",
    [
        'cuda = "12.1"\ncompiler = "gcc@13"\nflags.f.nvcc = ["-allow-unsupported-compiler"]',
        'cuda = "14.2"\ncompiler = "gcc@19"\narchs = "15.0"',
    ],
)
def test_the_doubtful_is_planned_with_a_warning(plan, matrix):
    (variant,) = plan(f"[matrix]\n{matrix}").variants
    assert variant.unsupported is None
    assert variant.warnings


@pytest.mark.parametrize("value", ["8.0", "[8.0]", '["8.0"]'])
def test_a_number_is_never_exported_as_8(plan, value):
    planned = plan(f'env = {{ OWN = "{{archs}}" }}\n[matrix.archs]\na = {value}')
    spec = make_spec(planned.file, planned.baseline, True)
    assert (spec.torch_archs, spec.env["OWN"]) == ("8.0", "8.0")


def test_native_needs_a_gpu(plan):
    with pytest.raises(InputError, match="no GPU"):
        plan('[matrix]\narchs = "native"')
    assert str(*plan('[matrix]\narchs = "native"', host=Host(lambda: [89])).baseline.targets) == "sm_89"


def test_all_major_follows_the_toolkit(plan):
    targets = " ".join(map(str, plan('[matrix]\narchs = "all-major"').baseline.targets))
    assert targets == "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120 compute_120"


def test_all_faults_come_at_once_with_key_and_suggestion(plan):
    text = """
    artefacts = ["*.so"]
    source = "nowhere"
    [matrix]
    cuda = [12.10]
    stdlib = ["libc+"]
    archs = { wide = "8.0;x9" }
    [baseline]
    archs = "wid"
    [gate]
    runtime = 5
    gpus = ["A1000"]
    """
    with pytest.raises(InputError) as raised:
        plan(text)
    faults = {line.split(": ")[1]: line for line in str(raised.value).splitlines()}
    for key, advice in {
        "project.artefacts": '"artifacts"', "project.source": "no folder", "matrix.cuda": 'quotes: "12.10"',
        "matrix.stdlib": '"libc++"', "matrix.archs.wide": '"x9"', "baseline.archs": '"wide"', "gate.runtime": '"5%"',
        "gate.gpus": '"A100"',
    }.items():  # fmt: skip
        assert advice in faults[key]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("cp1252"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace('"8.0"', "\u201c8.0\u201d").replace(" = ", "\xa0= ").encode(),
    ],
)
def test_files_as_people_save_them(plan, save):
    text = f"# caf\xe9\n{HEAD}{MATRIX}"
    assert plan(save(text)).file.recipe == plan(text.encode()).file.recipe


@pytest.mark.parametrize(
    ("text", "advice"),
    [(b"", "schema = 1"), (b"schema = 2\n[project]", "schema = 1"), (b"a = ", "not valid TOML"), (b"#" * 2**20, "1 MB"),
     ('[matrix]\narchs = ["8.0", "9.0"]', "label"), ('[matrix.archs]\n"a b\\nRUN x" = "8.0"', "letters"),
     ('[environment]\nimage = "a\\nRUN x"', "image name"), ('build = "command"', "needs a command")],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_bad_files_are_refused(plan, text, advice):
    with pytest.raises(InputError, match=advice):
        plan(text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("jbos = 2", 'Perhaps you meant "jobs".'),
        ('suite = "."', r"It belongs under \[bench\]."),
        ("schema = 1", "It belongs at the top"),
        ("zzz = 1", "Choose from: name, source"),
        ("[matrix.flags.fast]\nnvc = []", 'Perhaps you meant "nvcc".'),
        ('[matrix]\narchs = "hoper"', 'Perhaps you meant "hopper".'),
        ('[matrix]\narchs = "x9"', "Write it like"),
        ('[matrix]\narchs = { a = "8.0", a-b = "9.0" }\nflags = { b-c = {}, c = {} }', 'would be called "a-b-c"'),
    ],
)
def test_a_fault_gets_the_advice_that_fits_it(plan, text, advice):
    with pytest.raises(InputError, match=advice):
        plan(text)


def test_a_matrix_past_the_limit_is_refused_before_it_is_expanded(plan):
    labels = "".join(f'a{n} = "8.0"\n' for n in range(5000)), "".join(f"f{n} = {{}}\n" for n in range(5000))
    with pytest.raises(InputError, match="25,000,000 variants, and the limit is 20,000"):
        plan("[matrix.archs]\n{}[matrix.flags]\n{}".format(*labels))


def test_the_example_varies_archs_compiler_and_stdlib(capsys):
    assert main(["plan", "example", "--format", "json"]) == 0
    variants = json.loads(capsys.readouterr().out)["variants"]
    assert [variant["status"] for variant in variants] == ["planned"] * 6
    assert all(len({v["axes"][axis] for v in variants}) == 2 for axis in ("archs", "compiler", "stdlib"))


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/recipe.schema.json").read_text()) == Recipe.model_json_schema()


@pytest.mark.parametrize(
    "matrix",
    ['cuda = "12.8"\ntorch = "2.8.0"\ncompiler = "clang@19"', 'cuda = "13.4"\narchs = "Rubin"', 'python = "3.14"'],
)
def test_what_the_tools_accept_is_planned(plan, matrix):
    assert [variant.unsupported for variant in plan(f"[matrix]\n{matrix}").variants] == [None]


@pytest.mark.parametrize("table", ["matrix", "environment"])
@pytest.mark.parametrize("python", ["2.7", "3.9", "3.99", "4.0"])
def test_a_python_that_cannot_be_used_is_refused(plan, table, python):
    with pytest.raises(InputError, match=rf"{table}\.python.*from 3\.10 on"):
        plan(f'[{table}]\npython = "{python}"')


@pytest.mark.parametrize(
    ("torch", "packages"), [("2.1.2", ["numpy<2", "setuptools<70"]), ("2.2.2+cu121", ["numpy<2"]), ("2.3.1", ["numpy"])]
)
def test_an_old_torch_gets_packages_that_it_works_with(torch, packages):
    assert packages_for_torch(torch) == packages


@pytest.mark.parametrize(
    ("matrix", "warning"),
    [
        ('torch = "2.1.2"\narchs = "9.0a"', "refuses 9.0a"),
        ('torch = "2.5.1"\ncuda = "12.8"\narchs = "10.0"', "refuses 10.0"),
        ('torch = "2.8.0"\ncompiler = "gcc@8"', "need gcc 9"),
    ],
)
def test_what_torchs_helper_may_refuse_is_warned_of(plan, matrix, warning):
    assert warning in " ".join(plan(f"[matrix]\n{matrix}").notes)
