"""The lines of a build's Python files that may run."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache

from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import UNKNOWN, BuildFileScope, Facts
from buildmatrix.matrix.scaffold.project_files import ProjectFiles

_MESSAGE = re.compile(r"print|warn|warning|info")


def python_code(files: ProjectFiles, names: list[str], facts: Facts) -> CitedText:
    """Return these files without their comments, their messages and the branches that are not taken."""
    return CitedText({files.cited(name): _what_may_run(files.source_text(name), facts) for name in names})


@lru_cache(maxsize=64)
def parsed(text: str) -> ast.Module:
    """Return a module's syntax tree, which is empty if this Python cannot read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _what_may_run(text: str, facts: Facts) -> str:
    tree = parsed(text)
    lines = [re.sub(r"""^\s*#.*|\s#[^"']*$""", "", line) for line in text.split("\n")]
    changing = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    for statement in _idle(tree.body, BuildFileScope(facts, changing=changing)):
        if not lines[statement.lineno - 1][: statement.col_offset].rstrip().endswith(";"):
            _erase(lines, statement)
    for function in reversed([node for node in tree.body if isinstance(node, ast.FunctionDef)]):
        name = re.compile(rf"\b{function.name}\(")
        if len(name.findall("\n".join(lines))) == 1 < len(name.findall(text)):  # all its calls are gone
            _erase(lines, function)
    return "\n".join(lines)


def _erase(lines: list[str], statement: ast.stmt) -> None:
    for index in range(statement.lineno - 1, min(statement.end_lineno or 0, len(lines))):
        lines[index] = lines[index][: statement.col_offset].rstrip() if index < statement.lineno else ""


def _idle(statements: list[ast.stmt], scope: BuildFileScope) -> Iterator[ast.stmt]:
    """Yield the statements that do not run, or that only say something."""
    # A function is read last, since it sees the variables as they are when it is called.
    for statement in sorted(statements, key=lambda each: isinstance(each, ast.FunctionDef | ast.ClassDef)):
        if scope.is_reached is False or _is_a_message(statement):
            yield statement
        elif isinstance(statement, ast.If):
            scope.branch("if", statement.test)
            yield from _idle(statement.body, scope)
            scope.branch("else")
            yield from _idle(statement.orelse, scope)
            scope.branch("endif")
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            parameters = {node.arg: UNKNOWN for node in ast.walk(statement) if isinstance(node, ast.arg)}
            yield from _idle(statement.body, BuildFileScope(scope.facts, scope.variables | parameters, scope.changing))
        elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            value = scope.value(statement.value)
            scope.assign(statement.targets[0].id, UNKNOWN if isinstance(value, tuple) else value)  # a list may grow
        else:  # a loop, or another statement that may change its variables in any way
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    scope.assign(node.id, UNKNOWN)
            scope.branch("if")
            yield from _idle(getattr(statement, "body", []), scope)
            scope.branch("endif")


def _is_a_message(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert() | ast.Expr(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return bool(_MESSAGE.fullmatch(name))
    return False
