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
