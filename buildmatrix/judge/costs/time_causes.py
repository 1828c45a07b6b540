"""Says where a build's time goes, or where it grew: the files, the targets, and what traces found inside the files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from buildmatrix.binary.names import demangle, function_of
from buildmatrix.judge.costs.build_cost import arch_seconds
from buildmatrix.judge.costs.matching import match
from buildmatrix.judge.flags import flag_changes
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Cause, Command
from buildmatrix.units import format_bytes, format_seconds
from buildmatrix.worker.protocol import Trace

_MOST_OF_A_KIND = 5
_MINOR_SHARE = 0.05  # of the whole growth
_NOISE_SHARE = 0.1  # of a file's own time
_NOISE_SECONDS = 0.05  # by which even a short command's time moves on a busy machine
_MOST_SECONDS_PER_BYTE = 3e-6  # that reading preprocessed code takes, over all of a compile's passes
_EXPLAINED_SHARE = 0.25
_MANY_INSTANCES = 4
_NOTHING = Trace()


class Grown(NamedTuple):
    """A command of head's, by its place in the build, beside the base's for the same file."""

    number: int
    command: Command
    twin: int | None
    before: Command | None

    @property
    def seconds(self) -> float:
        """Return the time that it gained."""
        return self.command.seconds - (self.before.seconds if self.before else 0)


def grown_commands(base: Build | None, head: Build) -> list[Grown]:
    """Return the commands that gained time, the most first. Both builds go by one clock; with no base, all is gain."""
    if base is None:
        found = [Grown(number, command, None, None) for number, command in enumerate(head.commands)]
    else:
        matching = match(base, head)
        found = [Grown(n, head.commands[n], twin, base.commands[twin]) for n, twin in matching.changed.items()]
        found += [Grown(number, head.commands[number], None, None) for number in matching.new]
    return sorted((each for each in found if each.seconds > 0), key=lambda each: -each.seconds)


def causes_of(base: Build | None, head: Build, traced: list[Cause]) -> list[Cause]:
    """Return the causes of head's longer time, or with no base those of all of it, the largest first."""
    grown = grown_commands(base, head)
    total = (head.seconds or 0) - ((base.seconds or 0) if base else 0)
    if total <= 0:
        return []
    # Among many files, each is minor. The largest are named all the same, unless noise can explain them.
    noises = [max(_NOISE_SHARE * each.command.seconds, _NOISE_SECONDS) for each in grown]
    clear = [each for each, noise in zip(grown, noises, strict=True) if each.seconds >= min(noise, total / 2)]
    is_in_the_files = sum(each.seconds for each in clear) >= total / 2
    least = _MINOR_SHARE * min(total, 2 * clear[0].seconds if is_in_the_files else total)
    causes = [Cause(kind="file", name=g.command.name, seconds=g.seconds, evidence=_phase_of(g)) for g in clear]
    causes += _targets(base, head, _MINOR_SHARE * total)
    causes += _merged(traced)
    told: Counter[str] = Counter()
    kept = []
    for cause in sorted(causes, key=lambda cause: -cause.seconds):
        told[cause.kind] += 1
        if cause.seconds >= least and told[cause.kind] <= _MOST_OF_A_KIND:
            kept.append(cause)
    return kept


def baseline_causes(run: Run) -> list[Cause]:
    """Return what takes the time of a matrix's baseline."""
    key = run.manifest.baseline or ""
    build = run.good_build(key)
    return causes_of(None, build, run.study_of(None, key).causes or []) if build and build.outside else []


def _phase_of(grown: Grown) -> str:
    gains = _gains(grown.before.phase_seconds if grown.before else {}, grown.command.phase_seconds)
    if not gains:
        return ""
    phase = max(gains, key=lambda name: gains[name])
    text = f"{format_seconds(min(gains[phase], grown.seconds))} in {phase}"
    by_arch = _gains(grown.before.arch_seconds if grown.before else {}, grown.command.arch_seconds)
    by_arch.pop("host", None)
    if phase in ("cicc", "ptxas") and by_arch:
        text += f", most for sm_{max(by_arch, key=lambda arch: by_arch[arch])}"
    return text


def _targets(base: Build | None, head: Build, least: float) -> Iterator[Cause]:
    """Yield the targets that are new. One that both sides have is no cause: it grows with what is compiled for it."""
    old = arch_seconds(base) if base else {}
    for target, seconds in arch_seconds(head).items():
        if target != "host" and target not in old and seconds >= least / 2:
            yield Cause(kind="target", name=target, seconds=seconds)


def _merged(causes: list[Cause]) -> list[Cause]:
    """Return one cause for each name, with the evidence from the file in which it weighs most."""
    merged: dict[str, Cause] = {}
    for cause in sorted(causes, key=lambda cause: -cause.seconds):
        known = merged.get(cause.name)
        merged[cause.name] = known.model_copy(update={"seconds": known.seconds + cause.seconds}) if known else cause
    return list(merged.values())


def _gains(old: Mapping[str, float], new: Mapping[str, float]) -> dict[str, float]:
    return {name: value - old.get(name, 0) for name, value in new.items() if value > old.get(name, 0)}


def under_heads_name(old: Trace, grown: Grown) -> Trace:
    """Return the base's trace as if its source file had the name that head's has."""
    names = {grown.before.name: grown.command.name} if grown.before else {}
    parts = {key: key.partition(">") for key in old.headers}
    return replace(
        old,
        headers={names.get(file, file) + mark + rest: old.headers[key] for key, (file, mark, rest) in parts.items()},
    )


def has_the_same_text(old: Trace, new: Trace) -> bool:
    """Return whether a compile reads as much of each of the project's files on both sides."""
    return all(
        old.headers.get(name) == new.headers.get(name) for name in {*old.headers, *new.headers} if ">" not in name
    )


def flag_causes(grown: Grown) -> Iterator[Cause]:
    """Yield the flags that changed for a file, as the cause of all its growth."""
    assert grown.before
    changes = flag_changes([grown.before.model_copy(update={"sources": grown.command.sources})], [grown.command])
    gained, lost = (" ".join(each.flag for each in changes if each.is_gained is side) for side in (True, False))
    if changes:
        evidence = "lost" if not gained else f"in place of {lost}" if lost else "gained"
        yield Cause(kind="flag", name=gained or lost, seconds=grown.seconds, evidence=evidence)


def causes_inside(grown: Grown, old: Trace | None, new: Trace) -> list[Cause]:
    """Share a file's growth out among what has grown in it by a count that has no noise."""
    old = old or _NOTHING
    front = _front_end_seconds(grown.command, new) - (_front_end_seconds(grown.before, old) if grown.before else 0)
    front = min(max(front, 0), grown.seconds)

    headers = _gains(old.headers, new.headers)
    more_text = max(sum(new.headers.values()) - sum(old.headers.values()), 0)
    for source in grown.command.sources:
        headers.pop(source, None)
    instances = _gains(old.instances, new.instances)
    costs = _gains(old.template_seconds, new.template_seconds) if new.template_seconds else instances
    templates = {name: cost for name, cost in costs.items() if name in instances}
    # The templates that the project does not name are those of the headers that it reads.
    own_share = sum(cost for name, cost in templates.items() if name) / (sum(templates.values()) or 1)
    templates.pop("", None)
    reading = min(front, _MOST_SECONDS_PER_BYTE * more_text) if headers else 0
    if new.template_seconds and sum(templates.values()):
        reading = min(reading, front * (1 - _templates_share(old, new, templates)))
    instantiating = (front - reading) * (own_share if reading > front / 4 else 1) if templates else 0
    if reading > front / 4:
        reading = front - instantiating

    causes = [
        Cause(kind="header", name=name.replace(">", " > "), seconds=seconds, evidence=_reading(name, old, new))
        for name, seconds in _shared_out(reading, headers)
    ]
    for name, seconds in _shared_out(instantiating, templates):
        evidence = _change("instances", old.instances.get(name, 0), new.instances[name])
        causes.append(Cause(kind="template", name=name, seconds=seconds, evidence=evidence))
    causes += _code_causes(grown.seconds - front, old, new)
    # A small part alone would be taken for the cause of the rest, such as a constant that is slow to work out.
    return causes if sum(cause.seconds for cause in causes) >= _EXPLAINED_SHARE * grown.seconds else []


def _templates_share(old: Trace, new: Trace, templates: dict[str, float]) -> float:
    """Return how much of the front end's growth a trace has seen to be in these templates."""
    gained = new.front_end_seconds - old.front_end_seconds
    return min(sum(templates.values()) / gained, 1) if gained > 0 else 1


def _front_end_seconds(command: Command, trace: Trace) -> float:
    """Return the part of a command that reads and instantiates. nvcc's host compiler is opaque, and counts as that."""
    phases = command.phase_seconds
    if not phases.get("cicc"):
        return command.seconds * trace.front_end_share
    generating = phases["cicc"] * (1 - trace.front_end_share) + phases.get("ptxas", 0) + phases.get("fatbinary", 0)
    return command.seconds - generating


def _code_causes(seconds: float, old: Trace, new: Trace) -> Iterator[Cause]:
    before, after = _by_function(old), _by_function(new)
    sizes = [{name: sum(each) for name, each in side.items()} for side in (before, after)]
    gains = _gains(*sizes)
    # The same code under a new name is no growth.
    if sum(sizes[1].values()) <= sum(sizes[0].values()):
        return
    is_device_code = new.is_device_code
    templates = {_family(symbol) for symbol in new.code if "<" in demangle(symbol).partition("(")[0]}
    for name, share in _shared_out(seconds, gains):
        counts = len(before.get(name, [])), len(after[name])
        old_size, new_size = (format_bytes(side.get(name, 0)) for side in sizes)
        code = f"{'PTX' if is_device_code else 'code'} {f'{old_size} → ' if before else ''}{new_size}"
        kind: Literal["template", "kernel"]
        if counts[1] - counts[0] >= _MANY_INSTANCES or (name in templates and not is_device_code):
            kind, code = "template", f"{_change('instances', *counts)}, {code}"
        elif is_device_code:
            kind = "kernel"
        else:
            continue
        yield Cause(kind=kind, name=name, seconds=share, evidence=code)


def _by_function(trace: Trace) -> dict[str, list[int]]:
    sizes = defaultdict(list)
    for symbol, size in trace.code.items():
        sizes[_family(symbol)].append(size)
    return sizes


def _family(symbol: str) -> str:
    """Return a function without its arguments, and without the type that a template's symbol says it returns."""
    return function_of(symbol).rpartition(" ")[2]


def _shared_out(seconds: float, weights: Mapping[str, float]) -> list[tuple[str, float]]:
    total = sum(weights.values())
    shares = [(name, seconds * weight / total) for name, weight in weights.items() if weight >= total / 100]
    return shares if seconds > 0 else []


def _reading(name: str, old: Trace, new: Trace) -> str:
    text = f"{format_bytes(new.headers[name] - old.headers.get(name, 0))} of code"
    if includer := new.included_by.get(name.partition(">")[0]):
        text += f", included by {includer}"
    return f"{text}; {_change('headers read', old.header_count, new.header_count)}"


def _change(what: str, old: float, new: float) -> str:
    return f"{what} {old:,.0f} → {new:,.0f}" if old else f"{new:,.0f} {what}"
