"""Tells by its path whether a file serves only a project's tests, examples or feature checks."""

import re

_WORDS = r"tests?|testing|gtest|unittests?|examples?|samples?|demos?|bench|benchmarks?|detect|check|try|probe|conftest"
_SIDE_PRODUCT = re.compile(rf"(?<![a-z])(?:{_WORDS})(?![a-z])", re.IGNORECASE)


def is_side_product(path: str) -> bool:
    """Return whether a path, which is relative to the source, has a word such as "test" or "example" in it."""
    return bool(_SIDE_PRODUCT.search(path))
