"""Recipe values as people type them, turned into one form. Each function raises ValueError with the fix."""

import re
import shlex
from datetime import date
from decimal import Decimal

from buildmatrix.errors import perhaps, suggest
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.matrix.archs import KEYWORDS, half_width, parse_archs
from buildmatrix.matrix.gpus import capability_of
from buildmatrix.matrix.toolkits import OLDEST_PYTHON, named, release_of

_STDLIBS = {"libstdc++": "libstdc++", "stdc++": "libstdc++", "libstdcxx": "libstdc++",
            "libc++": "libc++", "libcxx": "libc++"}  # fmt: skip
_LONGEST_LABEL = 64
_YEAR_LESS_NEWEST_PYTHON = 2010  # one comes out each year, and 3.14 was first tried in 2024
_UP_TO_NEXT_FLAG = re.compile(r"""(?:"[^"]*"|'[^']*'|\([^()]*\)|(?!\s-).)+""")


def text(value: object) -> str:
    """Return a string, or a number as it was typed."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError("expected text in quotes.")
    if "\0" in str(value):
        raise ValueError("holds a NUL character. Remove it.")
    return str(value)


def trimmed(value: object) -> str:
    """Return the text without the spaces around it."""
    return text(value).strip()


def keyword(value: object) -> str:
    """Return a word in lower case, with hyphens for its spaces and underscores."""
    return trimmed(value).lower().replace("_", "-").replace(" ", "-")


def listed(value: object) -> list[object]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def comma_listed(value: object) -> list[object]:
    """Return a list, splitting a string at its commas and semicolons."""
    if isinstance(value, str):
        return [part for part in re.split(r"[,;]", half_width(value)) if part.strip()]
    return listed(value)


def version(value: object) -> str:
    """Return a version without a prefix such as "cuda" or "v", or the word "system"."""
    typed = trimmed(value).lower()
    if isinstance(value, Decimal) and str(float(value)) != typed:
        raise ValueError(f'{typed} is a number, which TOML reads as {float(value)}. Put it in quotes: "{typed}".')
    typed = re.sub(r"^(?:cuda|torch|python|py)?[\s=@-]*v?", "", typed)
    if typed != "system" and not re.fullmatch(r"\d+(\.\d+)+(\.?[a-z]+\d*)*(\+[a-z0-9.]+)?", typed):
        raise ValueError(f'"{value}" is not a version. Give at least two parts, like "13.0".')
    return typed


def python_version(value: object) -> str:
    """Return a version of Python that exists, and that builds and suites can be run with."""
    typed = version(value)
    newest = 3, date.today().year - _YEAR_LESS_NEWEST_PYTHON
    if typed != "system" and not OLDEST_PYTHON <= (release_of(re.sub(r"[a-z].*", "", typed)) or newest) <= newest:
        raise ValueError(f"Python {typed} cannot be used. Give a released one, from {named(OLDEST_PYTHON)} on.")
    return typed


def compiler(value: object) -> str:
    """Return a host compiler as "gcc" or "clang", with its version after an "@" if it has one."""
    typed = trimmed(value).lower()
    match = re.fullmatch(r"(gcc|g\+\+|clang\+\+|clang)(?:[\s@=_-]*(\d+(?:\.\d+){0,2}))?", typed)
    if not match:
        raise ValueError(f'"{value}" is not a host compiler. Write it like "gcc@12" or "clang@20".')
    family = "clang" if match[1].startswith("clang") else "gcc"
    return f"{family}@{match[2]}" if match[2] else family


def stdlib(value: object) -> str:
    """Return a C++ standard library as "libstdc++" or "libc++"."""
    typed = trimmed(value).lower()
    if typed not in _STDLIBS:
        raise ValueError(f'"{value}" is not a C++ standard library. {suggest(typed, set(_STDLIBS.values()))}')
    return _STDLIBS[typed]


def arch_list(value: object) -> str:
    """Return an architecture list as one string, having checked that it can be read."""
    typed = ";".join(map(text, value)) if isinstance(value, list) else text(value)
    if keyword(typed) in KEYWORDS:
        return keyword(typed)
    parse_archs(typed)
    return typed


def arch_table(value: object) -> object:
    """Return a table of label to architecture list.

    `archs = "8.0"` is a table with one list. Several lists need labels, since an array could mean one or many.
    """
    if isinstance(value, dict):
        return value
    if isinstance(value, list) and len(value) != 1:
        raise ValueError(
            'an array could be one list or one variant each. Give each list a label: archs = { wide = "8.0;9.0" }.'
        )
    typed = arch_list(value)
    return {re.sub(r"[^\w.+]+", "_", typed).strip("_")[:_LONGEST_LABEL]: typed}


def label(value: object) -> str:
    """Return a label that can be part of a variant's id."""
    typed = trimmed(value)
    if not re.fullmatch(rf"[\w.+@-]{{1,{_LONGEST_LABEL}}}", typed):
        advice = f"Use up to {_LONGEST_LABEL} letters, digits and . _ + @ -"
        raise ValueError(f'"{typed}" cannot be part of a variant\'s id. {advice}')
    return typed


def flag_list(value: object) -> object:
    """Return flags one to an item, from a list or from one string that a shell would split."""
    if isinstance(value, str):
        return shlex.split(value)
    if not isinstance(value, list):
        return value
    flags = []
    for item in filter(None, map(trimmed, value)):
        if re.match(r"-D\w+(\(|=[\"'(])", item):
            # The quotes and brackets of a macro's value are part of it, and so are the spaces between them.
            flags += [flag.strip() for flag in _UP_TO_NEXT_FLAG.findall(item)]
        elif re.search(r"\s-", item) or re.fullmatch(r"-[\w-]+\s+\S+", item):
            flags += shlex.split(item)  # "-O3 -g" and "-Xptxas -v" are two words each
        else:
            flags.append(item)
    return flags


def variable_name(value: object) -> str:
    """Return a name that an environment variable can have."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", trimmed(value)):
        raise ValueError(f'"{value}" cannot name an environment variable. Use letters, digits and _.')
    return trimmed(value)


def variable_value(value: object) -> str:
    """Return an environment variable's value as text. A boolean is refused."""
    if isinstance(value, bool):
        raise ValueError('projects spell booleans differently. Give the text that yours expects, like "1" or "TRUE".')
    return text(value)


def path(value: object) -> str:
    """Return a path with forward slashes."""
    typed = trimmed(value).replace("\\", "/")
    if not typed:
        raise ValueError("is empty. Give a path, relative to the recipe.")
    return typed


def artifact_pattern(value: object) -> str:
    """Return a glob pattern that stays inside the source folder."""
    typed = path(value).removeprefix("./")
    if typed.startswith("/") or ".." in typed.split("/") or typed.strip("./") == "":
        raise ValueError(f'"{value}" must name files inside the source folder, like "build/*.so".')
    return re.sub(r"\*\*(?=[^/*])", "**/*", typed)


def image(value: object) -> str:
    """Return the name of a Docker image, which is safe to write into a Dockerfile."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", trimmed(value)):
        raise ValueError('not an image name. Write it like "debian:bookworm-slim", without credentials.')
    return trimmed(value)


def requirement(value: object) -> str:
    """Return one requirement for pip. An option is refused."""
    typed = trimmed(value)
    if not typed or typed.startswith("-") or "\n" in typed:
        raise ValueError('give one requirement, like "einops>=0.8". An index goes in environment.index_url.')
    return typed


def gpu(value: object) -> str:
    """Return a GPU's name as it was typed, having checked that it is known."""
    capability_of(trimmed(value))
    return trimmed(value)


def hazard_kind(value: object) -> str:
    """Return a kind of hazard, which may be written with hyphens or capitals."""
    kind = keyword(value).replace("-", "_")
    if kind not in list(HazardKind):
        hint = perhaps(kind, list(HazardKind)) or f"The kinds are {', '.join(HazardKind)}."
        raise ValueError(f'"{kind}" is not a kind of hazard. {hint}')
    return kind


def slurm_name(value: object) -> str:
    """Return the name of a partition or a resource, or several with commas between them."""
    name = re.sub(r"\s*,\s*", ",", trimmed(value))
    if not re.fullmatch(r"[\w.:,-]+", name):
        raise ValueError("may hold only letters, digits and . : , _ -")
    return name


def with_unit(value: object) -> object:
    """Return the value as it is, unless it is a bare number.

    Slurm reads one as minutes or megabytes, and the rest of a recipe as seconds or bytes.
    """
    if re.fullmatch(r"[\d.]+", str(value).strip()):
        raise ValueError('needs a unit, like "90 min" or "64 GB".')
    return value
