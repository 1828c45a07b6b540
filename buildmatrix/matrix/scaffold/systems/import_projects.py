"""Projects that have no build, and compile their extensions as they are imported."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from buildmatrix.matrix.scaffold.conditions import Facts
from buildmatrix.matrix.scaffold.findings import Findings, Settings
from buildmatrix.matrix.scaffold.packages import imported_packages
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.systems.python_code import parsed, python_code
from buildmatrix.worker.building.products.side_products import is_side_product

_LOADERS = ("load", "load_inline")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def import_project(files: ProjectFiles) -> Findings | None:
    """Return the findings for the modules that call `cpp_extension.load`, or None if there are none."""
    texts = {name: files.source_text(name) for name in files.named("*.py") if _is_importable(name)}
    loads = {
        name: entries
        for name, text in texts.items()
        if (entries := list(_entries(name.removeprefix(_root_of(name, texts)), text)))
    }
    loads = {name: entries for name, entries in loads.items() if not is_side_product(name)} or loads
    if not loads:
        return None
    packages = {PurePosixPath(name).parent for name in loads}
    beside = [text for name, text in texts.items() if name in loads or _is_in_package(name, packages, texts)]
    roots = dict.fromkeys(_root_of(name, texts).rstrip("/") for name in loads)
    search_path = ":".join(root for root in roots if root not in ("", "src"))  # those two are always searched
    return Findings(
        "import",
        partial(python_code, files, list(loads)),
        place=python_code(files, list(loads), Facts()).place_of(r"\bload(?:_inline)?\(|cpp_extension"),
        uses_torch=True,
        load=[entry for entries in loads.values() for entry in entries],
        places=Settings(env={"PYTHONPATH": search_path} if search_path else {}),
        build_requirements=imported_packages("\n".join(beside), files),
    )


def _is_importable(name: str) -> bool:
    return name != "setup.py" and not re.search(r"[\s,:]", name) and "." not in name.removesuffix(".py")


def _root_of(name: str, texts: dict[str, str]) -> str:
    """Return the folder, with its slash, that a module is imported from: the one that holds its outermost package."""
    packages = [folder for folder in PurePosixPath(name).parents if f"{folder}/__init__.py" in texts]
    root = str(packages[-1].parent) if packages else "src" if name.startswith("src/") else "."
    return "" if root == "." else f"{root}/"


def _is_in_package(name: str, folders: set[PurePosixPath], texts: dict[str, str]) -> bool:
    """Return whether a module is in a package whose import the build runs."""
    folder = PurePosixPath(name).parent
    return f"{folder}/__init__.py" in texts and any(inner.is_relative_to(folder) for inner in folders)


def _entries(name: str, text: str) -> Iterator[str]:
    """Yield the module if importing it compiles, or else "module:function" for each function that does when called."""
    if "cpp_extension" not in text:
        return
    tree = parsed(text)
    module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    imports = [
        node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "cpp_extension" in str(node.module)
    ]
    loaders = {alias.asname or alias.name for node in imports for alias in node.names if alias.name in _LOADERS}
    aliases = [
        alias for alias in ast.walk(tree) if isinstance(alias, ast.alias) and alias.name.endswith("cpp_extension")
    ]
    loaders |= {f"{alias.asname}.{loader}" for alias in aliases if alias.asname for loader in _LOADERS}
    functions = [node for node in tree.body if isinstance(node, _Function) and _calls(node, loaders)]
    statements = [node for node in tree.body if not isinstance(node, _Function | ast.ClassDef)]
    if any(_calls(statement, loaders | {function.name for function in functions}) for statement in statements):
        yield module
    else:
        yield from (f"{module}:{function.name}" for function in functions if _needs_no_argument(function))


def _calls(node: ast.AST, names: set[str]) -> bool:
    called = [ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)]
    return any(name in names or re.search(r"cpp_extension\.load(_inline)?$", name) for name in called)


def _needs_no_argument(function: _Function) -> bool:
    arguments = function.args
    return len(arguments.posonlyargs + arguments.args) == len(arguments.defaults) and all(arguments.kw_defaults)
