"""Decides the conditions in a project's files for a build on Linux for NVIDIA's GPUs, as far as their text allows.

Each language's conditions are spelled as Python expressions, which are read and never run. What cannot be decided is
UNKNOWN, and both of its branches count.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from buildmatrix.matrix.toolkits import Release

UNKNOWN: Any = object()
_OTHER_PLATFORM = re.compile(
    r"(?<![a-z])(?:hip(?:cc)?|rocm|amd(?!64)|musa|sycl|xpu|npu|metal|apple|darwin|mac(?:os)?|osx|ios|android|emscripten"
    r"|win(?:32|64|dows)?|msvc|msc_ver|mingw|aarch64|arm(?:64)?|jetson|tegra|sbsa)(?![a-z])",
    re.IGNORECASE,
)
_NEGATES = re.compile(r"(?<![a-z])(?:no|not|skip|disabled?|without|cuda_or|or_cuda)(?![a-z])", re.IGNORECASE)
_THIS_PLATFORM = {
    "sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux", "platform.machine()": "x86_64",
    "torch.version.hip": None, "CMAKE_SYSTEM_NAME": "Linux", "UNIX": True, "__linux__": True, "__name__": "__main__",
}  # fmt: skip
_SET_FOR_EVERY_BUILD = re.compile(r"CUDA_HOME|CUDA_PATH|CUDACXX|CC|CXX|\w*PATH|HOME|\w*FLAGS|\w*ARCH\w*|MAX_JOBS")
_CUDA_VERSION = re.compile(r"(?!.*(?:arch|capab|host))(?:.*(?:cuda|nvcc|bare_metal).*|version)", re.IGNORECASE)
_CUDA_MAJORS = range(9, 20)
_OPERATORS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.eq, ast.IsNot: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip
_PURE_CALLS: dict[str, Callable[..., Any]] = {
    "bool": bool, "int": int, "lower": str.lower, "upper": str.upper, "strip": str.strip, "startswith": str.startswith,
}  # fmt: skip


def is_for_another_platform(name: str) -> bool:
    """Return whether a name or a path has a word such as "rocm" or "windows" in it."""
    return bool(_OTHER_PLATFORM.search(name)) and not _NEGATES.search(name)


@dataclass(frozen=True)
class Facts:
    """What is known of a build. None stands for what is not chosen yet."""

    given: Mapping[str, str] | None = None  # the recipe's variables and options
    cuda: Release | None = None
    sees_a_gpu: bool | None = None


@dataclass
class BuildFileScope:
    """The variables and the open branches at one point of a build's files."""

    facts: Facts
    variables: dict[str, Any] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)  # variables that may be set from elsewhere
    _open: list[list[bool | None]] = field(default_factory=list)  # for each `if`, its conditions so far

    @property
    def is_reached(self) -> bool | None:
        """Return whether the build gets here, or None if it may."""
        needed = [truth for *earlier, own in self._open for truth in (own, *map(_negated, earlier))]
        return False if False in needed else None if None in needed else True

    def branch(self, word: str, condition: str | ast.expr = "unknown") -> None:
        """Follow an "if", "elif", "else" or "endif"."""
        if word == "if":
            self._open.append([self._truth(condition)])
        elif self._open and word == "endif":
            self._open.pop()
        elif self._open:
            self._open[-1].append(word == "else" or self._truth(condition))

    def assign(self, name: str, value: Any) -> None:
        """Note a variable's new value, which is unknown if the build may not get here."""
        if self.is_reached is not False:
            self.variables[name] = value if self.is_reached and name not in self.changing else UNKNOWN

    def _truth(self, condition: str | ast.expr) -> bool | None:
        try:
            node = ast.parse(condition.strip(), mode="eval").body if isinstance(condition, str) else condition
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        value = self.value(node)
        return None if value is UNKNOWN else bool(value)

    def value(self, node: ast.expr) -> Any:
        """Return an expression's value, or UNKNOWN."""
        try:
            return self._value(node)
        except (TypeError, ValueError, RecursionError):
            return UNKNOWN

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                values = tuple(map(self.value, items))
                return UNKNOWN if UNKNOWN in values else values
            case ast.UnaryOp(ast.Not(), operand):
                return UNKNOWN if (value := self.value(operand)) is UNKNOWN else not value
            case ast.BoolOp(kind, items):
                values = tuple(map(self.value, items))
                decisive = [each for each in values if each is not UNKNOWN and bool(each) == isinstance(kind, ast.Or)]
                if UNKNOWN in values:  # `unknown or "4"` is true, but need not be "4"
                    return decisive[0] if decisive and (decisive[0] is True or not decisive[0]) else UNKNOWN
                return decisive[0] if decisive else values[-1]
            case ast.Compare(left, [kind], [right]):
                sides = self._sides(left, right)
                return UNKNOWN if UNKNOWN in sides else _OPERATORS[type(kind)](*sides)
            case ast.Call() if node.args or ast.unparse(node.func).rpartition(".")[2] in _PURE_CALLS:
                return self._call(node)
            case ast.Name() | ast.Attribute() | ast.Call():
                return self._named(ast.unparse(node))
        return UNKNOWN

    def _named(self, name: str) -> Any:
        if name.endswith("cuda.is_available()") and self.facts.sees_a_gpu is not None:
            return self.facts.sees_a_gpu
        value = self.variables.get(name, UNKNOWN)
        if value is UNKNOWN:
            is_a_flag = not re.search(r"(?i)(?:home|path|dir|version)\W*$", name)
            return _THIS_PLATFORM.get(name, False if is_a_flag and is_for_another_platform(name) else UNKNOWN)
        return value

    def _sides(self, left: ast.expr, right: ast.expr) -> tuple[Any, Any]:
        first, second, given = self.value(left), ast.unparse(right), self.facts.given
        if given is not None and isinstance(first, str) and not _SET_FOR_EVERY_BUILD.fullmatch(first):
            if second == "os.environ" or (second == "sys.argv" and first.startswith("--")):
                return first, tuple(given)
        elif self.facts.cuda and _CUDA_VERSION.fullmatch(ast.unparse(left)) and (release := _release_in(second)):
            return self.facts.cuda[: len(release)], release
        return first, self.value(right)

    def _call(self, call: ast.Call) -> Any:
        function, given = ast.unparse(call.func), self.facts.given
        arguments = [self.value(each) for each in (*call.args, *(keyword.value for keyword in call.keywords))]
        if pure := _PURE_CALLS.get(function.rpartition(".")[2]):
            owner = [self.value(call.func.value)] if isinstance(call.func, ast.Attribute) else []
            return UNKNOWN if UNKNOWN in owner + arguments else pure(*owner, *arguments)
        if given is None or UNKNOWN in arguments or _SET_FOR_EVERY_BUILD.fullmatch(arguments[0]):
            return UNKNOWN
        if function.endswith(("getenv", "environ.get")):
            return given.get(*arguments)
        # A function of the project's, which asks whether any of these variables or options is set.
        if re.search("env|flag", function) and all(re.fullmatch(r"--[\w-]+|[A-Z]+_\w+", name) for name in arguments):
            return any(plain_value(given.get(name, "")) for name in arguments)
        return UNKNOWN


def plain_value(word: str) -> bool | str:
    """Return a word for yes or no as a boolean, and any other word as it is."""
    if word.upper() in ("", "0", "OFF", "FALSE", "NO"):
        return False
    return word.upper() in ("1", "ON", "TRUE", "YES") or word


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _release_in(text: str) -> tuple[int, ...] | None:
    """Return the CUDA release in "12.8", "(12, 8)", "12", or 12080, 1208 or 128."""
    numbers = re.findall(r"\b\d+", text)[:2]
    if len(numbers) == 1 and len(numbers[0]) > 2:
        numbers = [numbers[0][:2], numbers[0][2:4]]
    return tuple(map(int, numbers)) if numbers and int(numbers[0]) in _CUDA_MAJORS else None
