import pytest

from buildmatrix.worker.secrets import masked, masked_in, secrets_in

SECRETS = secrets_in({"TOKEN": "hf_0123456789", "URL": "https://me:pass-word@host/a", "JOBS": "4"}, ["TOKEN", "JOBS"])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot reach https://you:other@host/a?key=1 today", "cannot reach https://****@host/a?**** today"),
        ("4 tries with hf_0123456789 and pass-word", "4 tries with **** and ****"),
        ("cut short at hf_01234", "cut short at ****"),
        ('["file:///a","me@host"]', '["file:///a","me@host"]'),
    ],
)
def test_secrets_are_masked_and_nothing_else(text, shown):
    assert masked(text, SECRETS) == shown


def test_names_still_lead_to_their_files():
    reply = {"artifacts": ["pass-word.so"], "errors": {"a.py": {"reason": "pass-word"}}, "arguments": ["-Dpass-word"]}
    assert masked_in(reply, SECRETS) == reply | {"errors": {"a.py": {"reason": "****"}}, "arguments": ["-D****"]}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("- first-line\n+ second-line", "- ****\n+ ****"),
        ("assert 'long-secr...6789-end' == 1", "assert '****...****' == 1"),
        ("assert 'https://host...ken=in-a-query' == 1", "assert 'https://host...ken=****' == 1"),
    ],
)
def test_the_lines_and_the_ends_of_a_value_are_masked(text, shown):
    env = {"KEY": "first-line\nsecond-line", "LONG": "long-secret-0123456789-end", "URL": "https://h/?token=in-a-query"}
    assert masked(text, secrets_in(env, ["KEY", "LONG"])) == shown
