"""What the project's own release job sets: its workflows, its cibuildwheel table, its Dockerfiles and their scripts."""

import re
from fnmatch import fnmatchcase

from buildmatrix.matrix.scaffold.cited_text import CitedText, blank
from buildmatrix.matrix.scaffold.conditions import BuildFileScope, Facts, is_for_another_platform, plain_value
from buildmatrix.matrix.scaffold.findings import (
    CHOOSES_A_BACKEND,
    TURNS_CUDA_OFF,
    Assignment,
    Findings,
    turns_cuda_on,
)
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.toolkits import Release
from buildmatrix.worker.building.products.side_products import is_side_product

_NAMED_FOR_A_RELEASE = re.compile(r"release|publish|wheel|deploy|packag", re.IGNORECASE)
_PUBLISHES = re.compile(r"(?:bdist_|cibuild|build_|--)wheel|twine upload|pypi-publish|gh[ -]release|conda[ -]build")
_NOT_THE_PRODUCT = re.compile(r"(?<![a-z])(?:docs?|dev|devcontainer|lint|cpu)(?![a-z])", re.IGNORECASE)
_CALLED = re.compile(r"(?:[\w./-]|\$\{\{[^{}\n]*\}\}|\$\{\w+\})+")
_SCRIPT = re.compile(r"\.(?:sh|bash|ya?ml|json|env)$|Dockerfile")
# In a lookahead, so that one inside another's value is found too. Only a list of numbers may have spaces and no quotes.
_ASSIGNMENT = re.compile(
    r"""(?=(?:-D|(?<![\w-]))([A-Za-z_][\w-]*+)(?::[A-Z]+)?"?(?:=|:-|: +| = )"""
    r"""(?:\\?"([^"\n]*?)\\?"|'([^'\n]*)'"""
    r"""|((?:\d|\$\w|\$\{\w+\})[\w.+;-]*(?: \d[\w.+;-]*)*|\$\{\{.{,400}|[^\s"'}]{,400})))"""
)
_STEP = re.compile(r"(?m)^( *)- (?:name|if|run|uses):.*\n(?:\1 .*\n|\n)*")
_SHELL_BRANCH = re.compile(r"\s*(if(?= .*(?:\[|then))|elif(?= .*(?:\[|then))|else(?=\s*$)|fi\b)")
_ABOUT_THE_KERNELS = re.compile(r"CUDA|GPU|EXT(?:ENSIONS?)?$|OPS$|KERNEL|FORCE_BUILD|NATIVE$")
_NAMES_A_TOOLKIT = re.compile(r"(?i)\bcu1\d\d\b|cuda(?![\w-]*arch)[^\n]*(?:\n *- *[\"']?(?:cu)?\d.*)*")
_NAMES_A_TORCH = re.compile(r"(?i)torch(?:[-_]version)?\"?(?:==|: |:$|=).*(?:\n *- *[\"']?\d.*)*", re.MULTILINE)


def release_job(files: ProjectFiles) -> CitedText:
    """Return the files that make a release for Linux, each before those that it calls. Dockerfiles come last."""
    workflows = [name for name in files.automation if re.fullmatch(r"\.github/workflows/[^/]+\.ya?ml", name)]
    workflows += [".gitlab-ci.yml", ".circleci/config.yml"]
    waiting = sorted(filter(_NAMED_FOR_A_RELEASE.search, workflows), key=lambda name: "nightly" in name)
    waiting += [name for name in workflows if _PUBLISHES.search(files.text(name))]
    waiting += [name for name in ("pyproject.toml", "cibuildwheel.toml") if "cibuildwheel" in files.text(name)]
    waiting += [name for name in files.named("*Dockerfile*") if re.search(r"ARCH\w*[= ]+\W?\d", files.text(name))]
    scripts = [name for name in (*files.automation, *files.named("*")) if _SCRIPT.search(name)]
    job = CitedText()
    while waiting:
        name = waiting.pop(0)
        if name in job or is_side_product(name) or is_for_another_platform(name) or _NOT_THE_PRODUCT.search(name):
            continue
        job[name] = (
            _tables_for_linux(files.text(name)) if name.endswith(".toml") else _lines_for_linux(files.text(name))
        )
        paths = dict.fromkeys(filter(_SCRIPT.search, _CALLED.findall(job[name])))
        patterns = [re.sub(r"\$\{.*?\}+", "*", path).lstrip("./*") for path in paths]
        patterns = [f"*[/.]{pattern}" for pattern in patterns if "." in pattern or "/" in pattern]
        waiting[:0] = [other for pattern in patterns for other in scripts if fnmatchcase(f"/{other}", pattern)]
    return job


def _tables_for_linux(toml: str) -> str:
    tables = re.split(r"(?m)^(?=\[)", toml)
    is_kept = re.compile(r"\[+tool\.cibuildwheel(?!\.(?:macos|windows))").match
    return "".join(table if is_kept(table) else blank(table) for table in tables)


def _lines_for_linux(script: str) -> str:
    """Return a script or a workflow without the branches and the steps that are for another platform."""
    script = re.sub(r"(?m)^ENV +(\w+) +", r"\1=", script)  # a Dockerfile's older spelling
    script = re.sub(r"""(?m) # [^"'\n]*$""", "", script)
    script = _STEP.sub(lambda step: blank(step[0]) if _is_idle_step(step[0]) else step[0], script)
    scope, kept = BuildFileScope(Facts()), []
    for line in script.split("\n"):
        if (branch := _SHELL_BRANCH.match(line)) and not re.search(r";\s*fi\b", line):
            scope.branch("endif" if branch[1] == "fi" else branch[1], _condition(line))
        is_idle = scope.is_reached is False or (line.lstrip().startswith("[") and _condition(line) == "False")
        kept.append("" if is_idle else line)
    return "\n".join(kept)


def _is_idle_step(step: str) -> bool:
    return any(_condition(test) == "False" for test in re.findall(r"(?m)^[ -]*if:.*", step))


def _condition(test: str) -> str:
    """Return whether a test of the platform holds here, as Python spells that."""
    comparisons = re.findall(r"""(!=|=~|==?) +["'*]*([\w-]+)""", test)
    truths = [sign == "!=" if is_for_another_platform(word) else None for sign, word in comparisons]
    joint = " or " if "||" in test else " and "
    if not truths or (joint == " or " and "&&" in test):
        return "unknown"
    if joint == " and " and False in truths:
        return "False"
    return joint.join("unknown" if truth is None else str(truth) for truth in truths)


def assignments(job: CitedText) -> list[Assignment]:
    """Return what the job sets, in a shell's, YAML's, TOML's or CMake's spelling, and also inside another value."""
    return [Assignment(match[1], match[2] or match[3] or match[4] or "", at) for match, at in job.find(_ASSIGNMENT)]


def follow_the_release(found: Findings, job: CitedText) -> None:
    """Put the job's switches in place of the guessed ones, and note the build's other options that it sets."""
    values: dict[str, list[Assignment]] = {}
    for each in assignments(job):
        if each.name in found.options and _may_ship(each):
            values.setdefault(each.name, []).append(each)
    agreed = [given[0] for given in values.values() if len({plain_value(each.value) for each in given}) == 1]
    if any(map(turns_cuda_on, values)):
        env = found.switches.env
        found.switches.env = {name: env[name] for name in env if not turns_cuda_on(name)}
    for each in agreed:
        is_a_switch = isinstance(plain_value(each.value), bool) and _ABOUT_THE_KERNELS.search(each.name)
        if is_a_switch or CHOOSES_A_BACKEND.fullmatch(each.name):
            found.switches += found.options[each.name](each)
        else:
            found.also_set.append(each)


def _may_ship(given: Assignment) -> bool:
    """Return whether a value may be for the job's CUDA build, and not for another of its builds or for its machine."""
    name, value, _ = given
    if CHOOSES_A_BACKEND.fullmatch(name):
        return value.lower() == "cuda"
    if turns_cuda_on(name):
        return plain_value(value) is True
    is_for_another = TURNS_CUDA_OFF.fullmatch(name) or is_for_another_platform(name) or is_side_product(name)
    return bool(re.fullmatch(r"\w+", value)) and not is_for_another and not re.search("CPU|JOBS|THREADS|ARCH", name)


def toolkits_in(text: str) -> list[Release]:
    """Return the CUDA releases in a text about the toolkit: "12.8", "cu128", "12-8", ">= 128" or "13.*"."""
    pairs = re.findall(r"(?<![\d.])(1[0-9])(?:\.|-(?!\d\.))(\d|\*)(?![\da-z+])|(?:cu|cuda|>= )(1\d)(\d)\b", text)
    return [(int(major or short), int(minor.replace("*", "0") or last)) for major, minor, short, last in pairs]


def released_toolkits(job: CitedText) -> dict[Release, str]:
    """Return the CUDA releases that the job names, each with its first place."""
    named = [
        (release, place)
        for match, place in job.find(_NAMES_A_TOOLKIT)
        for release in toolkits_in(re.split(r"(?i)arch|capab", match[0])[0])
    ]
    return dict(reversed(named))


def released_torches(job: CitedText) -> dict[Release, str]:
    """Return the torch releases that the job names, each with its first place."""
    named = [
        ((2, int(minor)), place)
        for match, place in job.find(_NAMES_A_TORCH)
        for minor in re.findall(r"(?<![\d.])2\.(\d+)", match[0])
    ]
    return dict(reversed(named))
