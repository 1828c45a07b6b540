import pytest

from buildmatrix.binary.names import brief, demangle, stable_name


@pytest.mark.parametrize(
    ("symbol", "twin"),
    [("_ZN3c1033_GLOBAL__N__f3221ce0_4_k_cu_table4anonEPd", "_ZN3c1036_GLOBAL__N__00000000_4_k_cu_1a2b3c4d4anonEPd"),
     ("_ZN3cub17CUB_300001_SM_8001kEv", "_ZN3cub21CUB_300001_SM_800_9001kEv")],
)  # fmt: skip
def test_names_lose_their_path_and_architecture_list(symbol, twin):
    assert stable_name(symbol) == stable_name(twin)
    assert stable_name(symbol).endswith(symbol[-4:])


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z4fillIfEvPT_S0_", "void fill<float>(float*, float)"),
        ("_ZN12_GLOBAL__N_11kEv", "(anonymous namespace)::k()"),
        # The diagnosis of a library that does not load looks for these two spellings.
        ("_Z1fSs", "f(std::string)"),
        ("_Z1fB5cxx11v", "f[abi:cxx11]()"),
    ],
)
def test_a_cxx_symbol_is_made_readable(symbol, name):
    assert demangle(symbol) == name


@pytest.mark.parametrize("symbol", ["scale", "f", "", "_Zinvalid", "_Z1f\0v", "_Z\udc80"])
def test_any_other_name_stays_as_it_is(symbol):
    assert demangle(symbol) == symbol


def test_template_arguments_are_folded_from_the_inside_until_the_name_fits():
    symbol = "_Z1kI5outerI5innerIfEEEvv"
    names = [brief(symbol, width) for width in (30, 20, 10, 4)]
    assert names == ["k<outer<inner<float>>>()", "k<outer<inner<…>>>()", "k<…>()", "k<……"]
