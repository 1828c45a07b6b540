"""Expands a recipe's matrix into variants."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from buildmatrix.errors import InputError, suggest
from buildmatrix.matrix.archs import Target, Targets, parse_archs
from buildmatrix.matrix.recipe import AXES, FlagSet, Recipe
from buildmatrix.matrix.recipe_file import RecipeFile, axis_label
from buildmatrix.matrix.rules import OVERRIDE_FLAG, objections
from buildmatrix.matrix.toolkits import DEFAULT_CUDA, cuda_of_torch, named, release_of, toolkits
from buildmatrix.matrix.variant import Compiler, Variant, compiler_named

MAX_VARIANTS = 20_000
_NO_FLAGS = FlagSet()
_PREFERRED_COMPILERS = {"gcc": 12, "clang": 20}  # for a recipe that names no version
_MOST_REASONS = 10
_MOST_IDS_TO_SUGGEST_FROM = 200


@dataclass(frozen=True)
class Host:
    """What a plan may ask about the machine. Each is asked only when the recipe depends on it."""

    gpu_capabilities: Callable[[], list[int]] = list
    system_cuda: Callable[[], str | None] = lambda: None


@dataclass(frozen=True)
class Plan:
    """The variants of a recipe, with the one that the others are compared with."""

    file: RecipeFile
    variants: list[Variant]
    baseline: Variant | None
    notes: list[str]

    @property
    def buildable(self) -> list[Variant]:
        """Return the variants that no rule speaks against."""
        return [variant for variant in self.variants if not variant.unsupported]

    def require_buildable(self) -> Variant:
        """Return the baseline, or raise InputError if nothing can be built."""
        if self.baseline is None:
            reasons = "".join(f"\n  {variant.id}: {variant.unsupported}" for variant in self.variants[:_MOST_REASONS])
            raise InputError(f"{self.file.path}: nothing is left to build.{reasons or ' Every variant is excluded.'}")
        return self.baseline


def make_plan(file: RecipeFile, host: Host, only: Sequence[str] = ()) -> Plan:
    """Return a recipe's variants, narrowed to the patterns in `only` if there are any.

    If the recipe's baseline is not among those that can be built, the one most like it stands in.
    """
    recipe = file.recipe
    labels = {axis: list(dict.fromkeys(getattr(recipe.matrix, axis))) for axis in AXES if getattr(recipe.matrix, axis)}
    wanted = {axis: axis_label(axis, recipe.baseline.get(axis, values[0])) for axis, values in labels.items()}
    exclusions = [
        [(axis, {axis_label(axis, value) for value in values}) for axis, values in table.items()]
        for table in recipe.matrix.exclude
    ]
    try:
        maker = VariantMaker(recipe, host)
        variants = [
            maker.make(axes)
            for axes in _combinations(labels, wanted, recipe.matrix.strategy)
            if not any(all(axes[axis] in values for axis, values in exclusion) for exclusion in exclusions)
        ]
    except ValueError as error:
        raise InputError(f"{file.path}: {error}") from None
    counts = Counter(variant.id for variant in variants)
    if len(counts) < len(variants):
        clash = max(counts, key=lambda name: counts[name])
        raise InputError(f'{file.path}: two variants would be called "{clash}". Rename a label that holds a "-".')

    variants = _select(variants, only)
    buildable = [variant for variant in variants if not variant.unsupported]
    baseline = max(buildable, key=lambda variant: _labels_in_common(variant, wanted), default=None)
    notes = list(dict.fromkeys(warning for variant in buildable for warning in variant.warnings))
    if baseline and baseline.axes != wanted:
        asked = "-".join(wanted.values())
        notes.append(f"The recipe's baseline, {asked}, is left out or unsupported, so {baseline.id} stands in for it.")
    return Plan(file, variants, baseline, notes)


def _labels_in_common(variant: Variant, labels: dict[str, str]) -> int:
    return len(variant.axes.items() & labels.items())


def _combinations(labels: dict[str, list[str]], baseline: dict[str, str], strategy: str) -> Iterator[dict[str, str]]:
    sizes = [len(values) for values in labels.values()]
    # One at a time gives the baseline, and a variant for each other value of each axis.
    count = math.prod(sizes) if strategy == "product" else 1 + sum(size - 1 for size in sizes)
    if count > MAX_VARIANTS:
        raise ValueError(
            f"the matrix has {count:,} variants, and the limit is {MAX_VARIANTS:,}. "
            'Shorten an axis, or set strategy = "one-at-a-time".'
        )
    if strategy == "product":
        yield from (dict(zip(labels, values, strict=True)) for values in itertools.product(*labels.values()))
        return
    yield baseline
    for axis, values in labels.items():
        yield from ({**baseline, axis: value} for value in values if value != baseline[axis])


def _select(variants: list[Variant], patterns: Sequence[str]) -> list[Variant]:
    def matches(variant: Variant, pattern: str) -> bool:
        return fnmatchcase(variant.id, pattern) or pattern in variant.axes.values()

    for pattern in patterns:
        if not any(matches(variant, pattern) for variant in variants):
            ids = [variant.id for variant in variants[:_MOST_IDS_TO_SUGGEST_FROM]]
            raise InputError(f'"{pattern}" matches no variant. {suggest(pattern, ids)}')
    return [v for v in variants if not patterns or any(matches(v, pattern) for pattern in patterns)]


class VariantMaker:
    """Turns axis labels into a variant: fills in defaults, and applies the toolchain rules."""

    def __init__(self, recipe: Recipe, host: Host) -> None:
        self._recipe = recipe
        self._host = host
        self._managed = recipe.environment.tools == "managed"
        self._system_cuda = None if self._managed else host.system_cuda()
        self._targets: dict[tuple[str, str | None], Targets] = {}
        for axis in ("cuda", "torch", "python"):
            if self._managed and "system" in getattr(recipe.matrix, axis):
                raise ValueError(f'matrix.{axis}: "system" needs tools = "system" under [environment].')
        if recipe.matrix.python and not self._managed:
            raise ValueError(
                'matrix.python: with tools = "system", the Python is the one on PATH. '
                'Set tools = "managed", or compare images that have other Pythons in [matrix.images].'
            )

    def make(self, axes: dict[str, str], flags: FlagSet | None = None) -> Variant:
        """Return the variant with these labels. `flags` takes the place of the recipe's flag set."""
        matrix = self._recipe.matrix
        torch = axes.get("torch")
        asked_cuda = axes.get("cuda", "system")
        cuda = None if asked_cuda == "system" else asked_cuda
        if self._managed and not cuda:
            cuda = named(cuda_of_torch(torch) or DEFAULT_CUDA)
        toolkit = cuda or self._system_cuda
        stdlib = axes.get("stdlib", "libstdc++")
        if flags is None:
            flags = matrix.flags[axes["flags"]] if "flags" in axes else _NO_FLAGS
        variant = Variant(
            id="-".join(axes.values()) or "default",
            axes=axes,
            cuda=cuda,
            torch=torch,
            compiler=self._compiler(compiler_named(axes.get("compiler", "gcc")), toolkit),
            stdlib=stdlib,
            targets=self._targets_of(axes["archs"], toolkit) if "archs" in axes else (),
            flags=flags,
            python=axes.get("python"),
            image=matrix.images[axes["images"]] if "images" in axes else None,
        )
        found = objections(
            toolkit,
            torch,
            variant.compiler,
            stdlib,
            variant.targets,
            managed=self._managed,
            python=variant.python or self._recipe.environment.python,
            torch_helper=bool(torch) and self._recipe.project.build == "setuptools",
            overridden=OVERRIDE_FLAG in flags.nvcc or f"-{OVERRIDE_FLAG}" in flags.nvcc,
        )
        if not found:
            return variant
        fatal = " ".join(objection.text for objection in found if objection.fatal)
        return replace(variant, unsupported=fatal or None, warnings=tuple(o.text for o in found if not o.fatal))

    def _compiler(self, compiler: Compiler, cuda: str | None) -> Compiler:
        """Return the compiler with a version that the toolkit supports, where the choice is left open."""
        if compiler.version or not self._managed:
            return compiler
        major = _PREFERRED_COMPILERS[compiler.family]
        toolkit = toolkits().get(release_of(cuda) or DEFAULT_CUDA)
        if toolkit:
            major = min(major, toolkit.newest[compiler.family])
        return compiler._replace(version=str(major))

    def _targets_of(self, label: str, cuda: str | None) -> Targets:
        if (label, cuda) not in self._targets:
            try:
                self._targets[label, cuda] = self._spell_out(self._recipe.matrix.archs[label], cuda)
            except ValueError as error:
                raise ValueError(f"matrix.archs.{label}: {error}") from None
        return self._targets[label, cuda]

    def _spell_out(self, archs: str, cuda: str | None) -> Targets:
        if archs == "native":
            if not (capabilities := self._host.gpu_capabilities()):
                raise ValueError('"native" means this machine\'s GPU, and it has no GPU. Name the targets, like "8.0".')
            return tuple(Target(is_ptx=False, number=number) for number in sorted(set(capabilities)))
        if archs not in ("all", "all-major"):
            return parse_archs(archs)
        release = release_of(cuda)
        toolkit = toolkits().get(release) if release else None
        if toolkit is None:
            raise ValueError(f'"{archs}" needs a known CUDA version. Name the targets, like "8.0;9.0+PTX".')
        numbers = sorted(int(code) for code in toolkit.codes if code.isdigit())
        # As nvcc reads them: "all-major" is each x.0 and the oldest of all, and both add PTX for the newest x.0.
        majors = [number for number in numbers if number % 10 == 0 or number == numbers[0]]
        built = numbers if archs == "all" else majors
        return (*(Target(is_ptx=False, number=number) for number in built), Target(is_ptx=True, number=majors[-1]))
