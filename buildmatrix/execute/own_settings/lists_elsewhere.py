"""Finds a change to a list of targets that no build reads, as in a workflow or a Dockerfile.

This goes by text, so all that it can do is leave a comparison unchecked.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from buildmatrix.decoding import decode
from buildmatrix.execute import git
from buildmatrix.execute.job import Job
from buildmatrix.execute.own_settings.withholding import names_set_by, variables_for_the_list
from buildmatrix.matrix.archs import FAMILIES, KEYWORDS, Targets, parse_archs
from buildmatrix.matrix.gpus import USUAL_GPUS, capability_of
from buildmatrix.results.records import UnseenChange
from buildmatrix.worker.compiler_command import CXX_SUFFIXES

_SET_NOTHING = (*CXX_SUFFIXES, ".md", ".rst", ".ipynb", ".html", ".svg", ".csv")
_SHARED_BY_TOOLS = (".toml", ".cfg")  # a build opens these, and passes over the tables of cibuildwheel and others
_BUILD_FILES = ("Makefile", "makefile", "CMakeLists.txt", "setup.py")
_LARGEST_FILE = 1 << 20
_NAMED_AS_A_LIST = re.compile(
    r"(?<![a-z])(?:cuda|gpu)?arch(?:s|es|itectures?)?(?![a-z])|c(?:ompute.?)?cap|gencode", re.I
)
_SETTING = re.compile(r"""(?:-D)?(?P<name>[A-Za-z_][\w.-]*)["'\]]*[ \t]*(?:[:?+]?=|:|(?=[ \t]+["'\d]))""")
_ON = re.compile(r"""["']?(?:1|on|true|yes)\b""", re.IGNORECASE)
_REFERENCE = re.compile(r"\$[{( ]*(?:\w+\.)*([\w-]+)")
_ITEM = re.compile(
    r"(?<![\w.])(?:(?:sm|compute)_)?(\d{1,2}\.\d|\d{2,3})[af]?(?:\+PTX|-real|-virtual)?(?![\w.])"
    rf"|(?<![\w-])(?:{'|'.join(map(re.escape, sorted([*FAMILIES, *KEYWORDS], reverse=True)))})(?![\w-])",
    re.IGNORECASE,
)
_CAPABILITIES = {*map(capability_of, USUAL_GPUS), 88, 101, 107}


@dataclass(frozen=True)
class Statement:
    """A place where a file gives a variable a list of targets."""

    file: str
    line: int
    variable: str
    items: tuple[str, ...]
    line_before: str = ""  # which often says whose list it is

    @property
    def value(self) -> frozenset[str]:
        """Return what stays the same if the statement is moved, or its items are put in another order."""
        return frozenset(self.items)

    def is_list(self, targets: Targets) -> bool:
        """Return whether it names these targets. Bare numbers do not say whether they stand for PTX too."""
        if set(self.items) & set(KEYWORDS):
            return False
        named = parse_archs(" ".join(self.items))
        if all(item.rstrip("af").isdigit() for item in self.items):
            return {target.code for target in named} == {target.code for target in targets}
        return set(named) == set(targets)


def lists_set_elsewhere(
    repository: Path,
    source: Path,
    commits: tuple[str, str | None],
    pairs: dict[str, tuple[Job, Job]],
    read_by_a_build: Collection[str],
) -> list[UnseenChange]:
    """Return the changed lists that no pair of jobs stands for. Head is a commit, or None for the working tree."""
    base, head = commits
    recipes = [job.recipe for jobs in pairs.values() for job in jobs if job.recipe and job.spec.uses_cuda]
    if not recipes:
        return []
    own_names = {name for file in recipes for name in variables_for_the_list(file.recipe.project)}
    own_names |= {"TORCH_CUDA_ARCH_LIST", "CUDAARCHS"}
    read = {source.resolve() / name for name in read_by_a_build if not name.endswith(_SHARED_BY_TOOLS)}
    texts_read = (_text_at(path.parent, None, path.name) for path in read if not path.name.endswith(_SET_NOTHING))
    build_words = {word for text in texts_read for word in re.findall(r"\b[A-Z_][A-Z\d_]+\b", text)}
    variant, (base_job, head_job) = next(iter(pairs.items()))
    is_recipe_edited = base_job.spec.env != head_job.spec.env or base_job.spec.args != head_job.spec.args
    switches = [] if is_recipe_edited else names_set_by(head_job)
    flipped: list[UnseenChange] = []
    old: list[Statement] = []
    new: list[Statement] = []
    for name in _changed_files(repository, base, head):
        if name.endswith(_SET_NOTHING) or repository / name in read:
            continue
        texts = _text_at(repository, base, name), _text_at(repository, head, name)
        if not any(map(_is_a_recipe, texts)):
            flipped += [
                UnseenChange(variant=variant, file=name, line=line, variable=switch, is_switch=True)
                for line, switch in _switched_off(switches, *texts)
            ]
            # A build file in a subfolder that this build does not read is another build's, unless it hands a list on.
            is_another_build = "/" in name and name.endswith(_BUILD_FILES)
            for found, text in zip((old, new), texts, strict=True):
                statements = statements_in(name, text, own_names, build_words)
                found += [each for each in statements if not is_another_build or each.variable in own_names]
    lists = [(before.variant.targets, after.variant.targets) for before, after in pairs.values()]
    changed = _not_judged(_only_in(old, new), _only_in(new, old), lists) or _exchanged(old, new)
    return flipped + [
        UnseenChange(variant=variant, file=each.file, line=each.line, variable=each.variable) for each in changed
    ]


def statements_in(
    file: str, text: str, own_names: Collection[str] = (), build_words: Collection[str] = ()
) -> list[Statement]:
    """Return the lists that a file sets, with those of the variables that a list refers to.

    `build_words` are those in the files that the build reads.
    """
    settings, lines = list(_settings_in(text)), ["", *text.splitlines()]
    names = {name for _, name, _ in settings if name in own_names or _NAMED_AS_A_LIST.search(name)}
    names |= {name for _, name, value in settings if _looks_like_a_list(name, value, build_words)}
    names |= {referred for _, name, value in settings if name in names for referred in _REFERENCE.findall(value)}
    found = [
        Statement(file, line, name, _items_in(value), lines[line - 1].strip())
        for line, name, value in settings
        if name in names
    ]
    return list({statement.line: statement for statement in reversed(found) if statement.items}.values())[::-1]


def _switched_off(switches: Collection[str], before: str, after: str) -> list[tuple[int, str]]:
    """Return where a file turned on a switch that the recipe sets too, if it now does so less often."""
    old, new = (
        [(line, name) for line, name, value in _settings_in(text) if name in switches and _ON.match(value)]
        for text in (before, after)
    )
    fewer = Counter(name for _, name in old) - Counter(name for _, name in new)
    return [(line, name) for line, name in old if name in fewer and (line, name) not in new]


def _looks_like_a_list(name: str, value: str, build_words: Collection[str]) -> bool:
    """Return whether a value holds only targets. One bare number counts where the build knows the variable."""
    items = _items_in(value)
    if not items or "version" in name.lower() or len(items) != len(re.findall(r"\w[\w.+-]*", value)):
        return False
    is_marked = any(re.search(r"sm_|compute_|\+ptx|-real|-virtual", item) for item in items)
    return (
        is_marked
        or name in build_words
        or (len(items) > 1 and all(item[:2].isdigit() and "." not in item for item in items))
    )


def _settings_in(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line, the name and the value of all that looks like a setting."""
    lines = [re.sub(r"(^|\s)#.*", "", line).rstrip() for line in text.splitlines()]
    for index, line in enumerate(lines):
        for setting in _SETTING.finditer(line):
            value = line[setting.end() :].strip()
            if value.strip("|>-[(\\\"' ") == "":
                value = " ".join(_lines_under(lines, index))
            # What follows a value on its line may be another setting, with numbers of its own.
            yield index + 1, setting["name"], re.split(r"\s-{0,2}[A-Za-z][\w-]*=|\s--?[A-Za-z]|&&", value)[0]


def _lines_under(lines: list[str], index: int) -> Iterator[str]:
    depth = len(lines[index]) - len(lines[index].lstrip())
    for line in lines[index + 1 :]:
        if line and len(line) - len(line.lstrip()) <= depth and not line.lstrip().startswith("- "):
            return
        yield line


def _items_in(value: str) -> tuple[str, ...]:
    found = _ITEM.finditer(value)
    return tuple(item[0].lower() for item in found if not item[1] or int(item[1].replace(".", "")) in _CAPABILITIES)


def _only_in(statements: list[Statement], others: list[Statement]) -> list[Statement]:
    """Return the statements whose list the others lack, or have less often. Those of the same file match first."""
    left = statements
    for key in (attrgetter("file", "line", "value"), attrgetter("file", "value"), attrgetter("value")):
        spare, matched, left = Counter(map(key, others)), left, []
        for statement in matched:
            spare[key(statement)] -= 1
            left += [statement] if spare[key(statement)] < 0 else []
        others = [other for other in others if spare[key(other)] > 0]
    return left


def _exchanged(old: list[Statement], new: list[Statement]) -> list[Statement]:
    """Return the statements that have taken each other's lists, as those for two versions of CUDA might."""
    if Counter(each.value for each in old) != Counter(each.value for each in new):
        return []
    place = attrgetter("file", "variable", "line_before")
    before = {(place(each), each.value) for each in old}
    places = {place(each) for each in old}
    moved = [now for then, now in zip(old, new, strict=True) if then.value != now.value]
    return [each for each in moved if place(each) in places and (place(each), each.value) not in before]


def _not_judged(gone: list[Statement], added: list[Statement], lists: list[tuple[Targets, Targets]]) -> list[Statement]:
    """Return head's new statements, or else the base's lost ones, unless the recipe's lists change in the same way."""

    def is_judged(old: Statement | None, new: Statement) -> bool:
        return any((not old or old.is_list(before)) and new.is_list(after) for before, after in lists)

    if not added:
        return gone
    if not gone:
        return [new for new in added if not is_judged(None, new)]
    return [new for new in added if not any(is_judged(old, new) for old in gone)]


def _is_a_recipe(text: str) -> bool:
    return bool(re.search(r"^schema\s*=\s*1\b", text, re.MULTILINE)) and "[project]" in text


def _changed_files(repository: Path, base: str, head: str | None) -> list[str]:
    changed = git.records(repository, "diff", "-z", "--name-only", "--no-renames", base, *filter(None, [head]), "--")
    return changed if head else changed + git.records(repository, "ls-files", "-z", "--others", "--exclude-standard")


def _text_at(repository: Path, commit: str | None, name: str) -> str:
    if commit:
        content = git.run(repository, "cat-file", "blob", f"{commit}:{name}").stdout
    else:
        path = repository / name
        content = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_FILE else b""
    return decode(content) if len(content) <= _LARGEST_FILE and b"\0\0\0" not in content else ""
