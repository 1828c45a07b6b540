"""The settings into which a bisection cuts the difference between two variants."""

from types import SimpleNamespace

from buildmatrix.matrix.recipe import FlagSet
from buildmatrix.matrix.settings import apply, differences

MAKER = SimpleNamespace(make=lambda axes, flags: SimpleNamespace(axes=axes, flags=flags))
BASE = MAKER.make({"cuda": "12.8"}, FlagSet(nvcc=["-rdc", "true", "-G"], env={"OLD": "1"}))
HEAD = MAKER.make(
    {"cuda": "13.0"},
    FlagSet(nvcc=["-G", "-rdc", "false", "-Xptxas", "-v"], link=["-Xlinker", "-z", "-Xlinker", "now", "-lm", "x.a"]),
)


def test_an_option_and_its_value_are_one_setting():
    assert [(setting.name, setting.is_removal) for setting in differences(BASE, HEAD)] == [
        ("cuda=13.0", False),
        ("-rdc true", True),
        ("-rdc false", False),
        ("-Xptxas -v", False),
        ("-Xlinker -z -Xlinker now", False),
        ("-lm", False),
        ("x.a", False),
        ("OLD=1", True),
    ]


def test_all_settings_make_head_and_one_changes_only_itself():
    settings = list(differences(BASE, HEAD))
    assert apply(MAKER, BASE, HEAD, settings) == HEAD
    one = apply(MAKER, BASE, HEAD, [setting for setting in settings if setting.name == "-Xptxas -v"])
    assert (one.axes, one.flags.nvcc, one.flags.env) == (BASE.axes, [*BASE.flags.nvcc, "-Xptxas", "-v"], {"OLD": "1"})
