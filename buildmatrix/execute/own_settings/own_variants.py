"""Adds a variant that is built as the project itself asks, wherever the recipe's variants would hide a change."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from buildmatrix.execute.building.builder import Builder
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.job import Job
from buildmatrix.execute.own_settings.dry_runs import DryRuns
from buildmatrix.execute.own_settings.origins import origins_of_targets
from buildmatrix.execute.own_settings.requests import Difference, Requests, differences
from buildmatrix.execute.own_settings.withholding import Withholding, from_most_to_least, names_set_by
from buildmatrix.execute.progress import say
from buildmatrix.execute.source import differing_files
from buildmatrix.judge.own_settings import gpus_lost
from buildmatrix.matrix.gpus import describe
from buildmatrix.matrix.plan import VariantMaker
from buildmatrix.results.records import Entry, SettingsChange, UnseenChange
from buildmatrix.worker.compiler_command import CXX_SUFFIXES

_DOCUMENT_SUFFIXES = (".md", ".rst")


@dataclass(frozen=True)
class OwnVariant:
    """A variant of the recipe, less what is withheld from it."""

    id: str
    label: str
    made_from: str  # the id of the recipe's variant
    withholding: Withholding

    @property
    def entry(self) -> Entry:
        """Return its row in a manifest."""
        return Entry(key=self.id, id=self.id, label=self.label, is_projects_own=True)


@dataclass
class Sighting:
    """What the dry runs of two sides showed."""

    variants: list[OwnVariant] = field(default_factory=list)
    changes: list[SettingsChange] = field(default_factory=list)
    unseen: list[UnseenChange] = field(default_factory=list)
    files_read: set[str] = field(default_factory=set)  # by a build that chose its own targets


class OwnVariants:
    """Compares what two sides would ask for by themselves, and makes the jobs that build it."""

    def __init__(self, builder: Builder, gpus: list[str]) -> None:
        self._dry_runs = DryRuns(builder)
        self._gpus = gpus
        self._found: dict[str, OwnVariant] = {}

    def needed_for(self, pairs: Mapping[str, tuple[Job, Job]]) -> Sighting:
        """Look at pairs of jobs, given by head's id with the baseline first. One stands for all with the same tools."""
        firsts: dict[object, str] = {}
        for name, (_, head) in pairs.items():
            variant = head.variant
            tools = variant.cuda, variant.torch, variant.python, variant.image, *sorted(variant.flags.env.items())
            firsts.setdefault(tools, name)
        sighting, taken = Sighting(), set(pairs)
        for name in firsts.values():
            base, head = pairs[name]
            if differing_files(base.source, head.source) or not head.differs_only_in_source_from(base):
                self._look_at(name, base, head, sighting, taken, is_alone=len(firsts) == 1)
        self._found |= {own.id: own for own in sighting.variants}
        return sighting

    def found_before(self, ids: Collection[str]) -> Sighting:
        """Return those of some variants that an earlier pair needed. A search builds them for every commit."""
        return Sighting([own for own in self._found.values() if own.id in ids])

    def jobs_for(self, own: OwnVariant, base: Job, head: Job) -> tuple[Job, Job]:
        """Return both sides' jobs of an own variant, given those of the variant that it is made from."""
        return self._job_for(own, base, "the base"), self._job_for(own, head, "head")

    def _job_for(self, own: OwnVariant, job: Job, side: str) -> Job:
        job = own.withholding.applied_to(job)
        family = self._dry_runs.of(job, side).compiler
        variant, spec, locks = replace(job.variant, id=own.id), job.spec, job.locks
        if family != spec.compiler and job.recipe:
            compiler = VariantMaker(job.recipe.recipe, THIS_MACHINE).make(variant.axes | {"compiler": family}).compiler
            variant, locks = replace(variant, compiler=compiler, stdlib="libstdc++"), {}
            spec = replace(spec, compiler=family, compiler_version=compiler.version, stdlib="libstdc++")
        return replace(job, variant=variant, spec=spec, locks=locks)

    def _look_at(self, name: str, base: Job, head: Job, sighting: Sighting, taken: set[str], is_alone: bool) -> None:
        judged: set[Difference] | None = None
        for label, withholding in self._withholdings(base, head):
            own_jobs = withholding.applied_to(base), withholding.applied_to(head)
            before, after = self._dry_runs.of_both(*own_jobs)
            if not (withholding.gives_targets and base.variant.targets):
                sighting.files_read |= {n for side in (before, after) if side.footprint for n in side.footprint.opened}
            if failed := next((side.build for side in (before, after) if side.build.status != "ok"), None):
                sighting.unseen += _unseen(
                    name, base, head, " ".join((failed.first_error or failed.reason or "").split())
                )
                return
            if not (found := differences(before, after)):
                continue
            is_first = judged is None
            judged = self._shown_by_the_recipe(base, head) if judged is None else judged
            if hidden := found - judged:
                own_id = _free_id(head, name, label, taken)
                sighting.variants.append(OwnVariant(own_id, label if is_alone else own_id, name, withholding))
                judged |= found
            if hidden or is_first:
                change = _change(own_id if hidden else name, own_jobs, before, after)
                sighting.changes.append(change)
                self._tell(change, bool(hidden))

    def _withholdings(self, base: Job, head: Job) -> Iterator[tuple[str, Withholding]]:
        """Yield a label and a withholding: first of buildmatrix's own choices, and then of the recipe's values too."""
        ways = list(from_most_to_least(base))
        ours = next((way for way in ways if self._files_built(way, base) is not None), ways[-1])
        yield "own", ours
        # A value without which the base compiles other files is a switch. It says what the product is, and stays.
        files, names = self._files_built(ours, base), names_set_by(base)
        most = replace(ours, names=frozenset(names))
        if names and self._files_built(most, base) != files:
            most = ours
            for name in names:
                more = replace(most, names=most.names | {name})
                most = more if self._files_built(more, base) == files else most
        # A value that head adds could mask a new default. Where a switch goes too, it is that switch's new name.
        if set(names) - most.names <= set(names_set_by(head)):
            most = replace(most, names=most.names | (set(names_set_by(head)) - set(names)))
        if most != ours:
            yield "defaults", most

    def _files_built(self, withholding: Withholding, base: Job) -> set[str] | None:
        """Return the files that the base compiles, or None if it then fails or leaves its device code out."""
        requests = self._dry_runs.of(withholding.applied_to(base), "the base")
        works = requests.build.status == "ok" and (requests.compiles_device_code or not base.wants_device_code)
        return requests.files if works else None

    def _shown_by_the_recipe(self, base: Job, head: Job) -> set[Difference]:
        before, after = self._dry_runs.of_both(base, head)
        return differences(before, after) if before.build.status == after.build.status == "ok" else set()

    def _tell(self, change: SettingsChange, is_hidden: bool) -> None:
        if lost := gpus_lost(change, self._gpus):
            where = f", by {', '.join(change.origins)}" if change.origins else ""
            say(f"Head's commands have no target for {', '.join(map(describe, lost))}, which the base's have{where}.")
        if is_hidden:
            say(f"The recipe hides a change to the project's own settings, so {change.variant} is built with them.")


def _change(variant: str, jobs: tuple[Job, Job], before: Requests, after: Requests) -> SettingsChange:
    return SettingsChange(
        variant=variant,
        targets=(before.targets, after.targets),
        compilers=(before.compiler, after.compiler),
        build_types=(before.build.build_type, after.build.build_type),
        origins=origins_of_targets(*jobs, before, after),
    )


def _unseen(variant: str, base: Job, head: Job, error: str | None) -> list[UnseenChange]:
    """Return the gap that a failed dry run leaves, unless only C++ and documents changed, which choose no settings."""
    changed = differing_files(base.source, head.source)
    files = [name for name in changed if not name.endswith(CXX_SUFFIXES + _DOCUMENT_SUFFIXES)]
    return [UnseenChange(variant=variant, file=name, error=error) for name in files[:1]]


def _free_id(head: Job, name: str, label: str, taken: set[str]) -> str:
    """Return the id of a variant with the label in place of its list's, or else after it."""
    labels = [label if axis == "archs" else value for axis, value in head.variant.axes.items()]
    wanted = "-".join(labels if label in labels else [*labels, label])
    while wanted in taken:
        wanted = name = f"{name}-{label}"
    taken.add(wanted)
    return wanted
