"""What `probe` prints."""

from typing import Any

from buildmatrix.judge.flags import flags_in_use
from buildmatrix.matrix.recipe import Recipe
from buildmatrix.matrix.scaffold.recipe_text import toml
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    Verbatim,
    code,
    counted,
    strong,
)
from buildmatrix.results.probes import ProbedVariant

_COMPILERS = {"nvcc": "nvcc", "host": "Host compiler"}
_MOST_FLAGS = 24


def probe_json(recipe: Recipe, probed: list[ProbedVariant]) -> dict[str, Any]:
    """Return what `probe --format json` prints."""
    variants = [
        {
            "id": variant.id,
            "status": variant.build.status,
            "reason": variant.build.reason,
            "targets": variant.targets,
            "flags": flags_in_use(variant.build.commands),
            "artifacts": [artifact.name for artifact in variant.build.artifacts],
            "suite": variant.suite,
            "unchecked": variant.unchecked,
            "notes": _notes(variant),
            "first_error": variant.build.first_error,
            "log": variant.log and str(variant.log),
        }
        for variant in probed
    ]
    return {"schema": 1, "variants": variants, "recipe_lines": recipe_lines(recipe, probed) or None}


def probe_blocks(recipe: Recipe, probed: list[ProbedVariant]) -> list[Block]:
    """Return a row for each variant, then what is known of each, and then the lines that the recipe needs."""
    failed = [variant for variant in probed if variant.build.status not in ("ok", "unsupported")]
    verdict = f"{len(failed)} would fail" if failed else "no fault found"
    unchecked = list(dict.fromkeys(phrase for variant in probed for phrase in variant.unchecked))
    if len(failed) < len([variant for variant in probed if variant.build.status != "unsupported"]):
        verdict += f". Not checked: {'; '.join([*unchecked, 'code generation and loading'])}"
    rows = [[code(variant.id), _status(variant), " ".join(variant.targets) or "none"] for variant in probed]
    blocks: list[Block] = [
        Paragraph(f"Probed {counted(len(probed), 'variant')}: {verdict}."),
        Table(["Variant", "Status", "Targets"], rows),
    ]
    told: set[str] = set()
    for variant in probed:
        # What an earlier variant has said is not said again.
        if facts := [fact for fact in _facts(variant) if fact not in told]:
            again = ["It fails as a variant above does."] if variant.build.reason in told else []
            blocks += [Heading(variant.id), Bullets([*again, *facts])]
            error = variant.build.first_error
            blocks += [Verbatim(error)] if error and variant.build.reason in facts else []
            told.update(facts)
    if lines := recipe_lines(recipe, probed):
        blocks += [Paragraph("Set these keys in the recipe, and probe again:"), Verbatim(lines)]
    return blocks


def _status(variant: ProbedVariant) -> str:
    status = variant.build.status
    return status if status in ("ok", "unsupported") else strong(status)


def _notes(variant: ProbedVariant) -> list[str]:
    return [*filter(None, [variant.checks]), *variant.build.notes]


def _facts(variant: ProbedVariant) -> list[str]:
    build = variant.build
    facts = [build.reason] if build.reason else []
    if build.artifacts:
        facts.append(f"It builds {', '.join(code(artifact.name) for artifact in build.artifacts)}.")
    for role, flags in flags_in_use(build.commands).items():
        more = f" and {len(flags) - _MOST_FLAGS} more" if len(flags) > _MOST_FLAGS else ""
        facts += [f"{_COMPILERS[role]}: {code(' '.join(flags[:_MOST_FLAGS]))}{more}"] if flags else []
    facts += _notes(variant)
    if variant.suite:
        facts.append(f"The suite: {variant.suite}.")
    if variant.log:
        facts.append(f"Log: {code(variant.log)}")
    return facts


def recipe_lines(recipe: Recipe, probed: list[ProbedVariant]) -> str:
    """Return the TOML for each key that a variant needs changed, with what the recipe already has in that key."""
    tables: dict[str, dict[str, Any]] = {}
    for variant in probed:
        for path, wanted in variant.build.remedies.items():
            table, key = path.split(".")
            keys = tables.setdefault(table, {})
            present = keys.get(key, getattr(getattr(recipe, table), key))
            if isinstance(wanted, dict):
                keys[key] = present | wanted
            elif isinstance(wanted, list):
                keys[key] = [*present, *(item for item in wanted if item not in present)]
            else:
                keys[key] = [wanted] if isinstance(present, list) else wanted
    sections = [
        "\n".join([f"[{table}]", *(f"{key} = {toml(keys[key])}" for key in keys)]) for table, keys in tables.items()
    ]
    return "\n\n".join(sections)
