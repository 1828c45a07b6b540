"""The lines of a project's Makefiles that may count."""

import re

from buildmatrix.matrix.scaffold.cited_text import CitedText, blank
from buildmatrix.matrix.scaffold.conditions import UNKNOWN, BuildFileScope, Facts, is_for_another_platform, plain_value
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.worker.building.products.side_products import is_side_product

MAKEFILES = ("GNUmakefile", "Makefile", "makefile")
ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*([:?+]?=)[ \t]*(.*)$", re.MULTILINE)
_BRANCH = re.compile(r"\s*(else\b)?\s*(?:(ifn?eq|ifn?def|endif)\b(.*))?")
_COMPARED = re.compile(r"\(\s*\$[({](\w+)[)}]\s*,\s*([\w.]*)\s*\)")


def make_code(files: ProjectFiles, facts: Facts) -> CitedText:
    """Return the top Makefile and those below it, each statement on one line, without the branches not taken."""
    given = facts.given or {}
    scope = BuildFileScope(facts, {name: plain_value(value) for name, value in given.items()})
    code = CitedText()
    for name in files.named(*MAKEFILES, "*.mk", "Makefile.config"):
        if is_side_product(name) or is_for_another_platform(name):
            continue
        kept = []
        for statement in re.findall(r"(?:.*\\\n)*.*\n", files.text(name) + "\n"):
            line = statement.replace("\\\n", " ").rstrip("\n")
            if (branch := _BRANCH.match(line)) and (branch[1] or branch[2]):
                word = "endif" if branch[2] == "endif" else "if" if not branch[1] else "elif" if branch[2] else "else"
                scope.branch(word, _condition(branch[2] or "", (branch[3] or "").strip()))
            elif (assigned := ASSIGNMENT.match(line)) and assigned[1] not in given:
                value = assigned[3].partition("#")[0].strip()
                is_known = facts.given is not None and assigned[2] != "+=" and "$" not in value
                if assigned[2] != "?=" or assigned[1] not in scope.variables:
                    scope.assign(assigned[1], plain_value(value) if is_known else UNKNOWN)
            kept.append((line if scope.is_reached is not False else "") + blank(statement))
        code[files.cited(name)] = "".join(kept)
    return code


def _condition(test: str, operands: str) -> str:
    """Return a condition as Python spells it."""
    negation = "not " if test.startswith("ifn") else ""
    if compared := _COMPARED.match(operands):
        is_elsewhere = is_for_another_platform(compared[2])
        return negation + ("False" if is_elsewhere else f"{compared[1]} == {plain_value(compared[2])!r}")
    return negation + operands if test.endswith("def") and is_for_another_platform(operands) else "unknown"
