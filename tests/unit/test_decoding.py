import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildmatrix.decoding import decode, read_text

TEXTS = [
    "{}",
    "# " + "#" * 77 + "\nschema = 1\n",
    '# caf\xe9\n[project]\nname = "\u6027\u80fd \U0001f680"\n',
    "# \u250c\u2500\u2500\u252c\u2500\u2500\u2510 \xb1\xd7\u2192\n",
    '<?xml version="1.0" encoding="windows-1252"?>\n<a>\x1b[31m\xb5s\x1b[0m</a>',
    '{"a": 1}\n' + "\0" * 500,
    "schema = 1\r\n\x1a",
    "[" + "1.5, " * 5000 + '"\xe9"]',
]


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_is_read_with_or_without_its_mark(encoding, mark):
    assert [decode((mark + text).encode(encoding)) for text in TEXTS] == TEXTS


def test_utf_32_is_read():
    assert [decode(text.encode("utf-32")) for text in TEXTS] == TEXTS


@given(st.lists(st.sampled_from("aZ1 #{\n\x1b\x1a\x85\xa0\xe9\xc3\u0416\u2501\u6027\U0001f680")).map("".join))
def test_valid_utf_8_is_never_misread(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("end", ["", "\n"])
def test_windows_1252_of_odd_or_even_length_is_read(end):
    text = f"# \u201ccaf\xe9\u201d \u2013 5 \u20ac\nschema = 1{end}"
    assert decode(text.encode("cp1252")) == text


def test_a_short_line_of_windows_1252_is_not_taken_for_utf_16():
    assert decode(b"al\xe9l:\r\n\x1a") == "al\xe9l:\r\n\x1a"


def test_a_byte_that_windows_1252_lacks_spoils_nothing_else():
    assert decode(b"# caf\xe9 \x81\nschema = 1\n") == "# caf\xe9 \x81\nschema = 1\n"


@given(st.binary())
def test_any_bytes_have_a_reading(raw):
    assert len(decode(raw)) <= len(raw)


def test_a_file_is_read_with_line_feeds(tmp_path):
    (tmp_path / "file").write_bytes("a\r\nb\rc\n".encode("utf-16"))
    assert read_text(tmp_path / "file") == "a\nb\nc\n"
