"""What `plan` prints."""

import json
from typing import Any

from buildmatrix.matrix.plan import Plan
from buildmatrix.matrix.shards import GITHUB_JOB_LIMIT
from buildmatrix.matrix.variant import Variant
from buildmatrix.report.render.document import Block, Bullets, Paragraph, Table, code, counted


def plan_json(plan: Plan) -> dict[str, Any]:
    """Return what `plan --format json` prints."""
    variants = [
        {
            "id": variant.id,
            "axes": variant.axes,
            "targets": [str(target) for target in variant.targets],
            "status": "unsupported" if variant.unsupported else "planned",
            "reason": variant.unsupported or " ".join(variant.warnings) or None,
            "warnings": variant.warnings,
        }
        for variant in plan.variants
    ]
    return {"schema": 1, "baseline": plan.baseline and plan.baseline.id, "variants": variants, "notes": plan.notes}


def github_matrix(plan: Plan, most: int | None) -> str:
    """Return a GitHub Actions matrix of at most `most` shards, on one line for $GITHUB_OUTPUT.

    It holds none of the recipe's text, since workflows paste these values into shells.
    """
    count = min(most or GITHUB_JOB_LIMIT, len(plan.buildable))
    return json.dumps({"include": [{"shard": f"{n}/{count}", "index": n} for n in range(1, count + 1)]})


def plan_blocks(plan: Plan) -> list[Block]:
    """Return the plan as a count, its notes, and a row for each variant."""
    rows = [
        [
            code(variant.id),
            " ".join(map(str, variant.targets)) or "the project's own",
            _status(variant, plan),
        ]
        for variant in plan.variants
    ]
    count = f"{counted(len(plan.buildable), 'variant')} to build, {len(rows) - len(plan.buildable):,} unsupported."
    return [Paragraph(count), Bullets(plan.notes), Table(["Variant", "Targets", "Status"], rows)]


def _status(variant: Variant, plan: Plan) -> str:
    if variant.unsupported:
        return f"unsupported: {variant.unsupported}"
    return "planned, baseline" if variant is plan.baseline else "planned"
