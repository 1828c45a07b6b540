"""What `plan` prints."""

import json
from typing import Any

from buildmatrix.matrix.plan import Plan
from buildmatrix.matrix.shards import GITHUB_JOB_LIMIT
from buildmatrix.report.document import Block, Bullets, Paragraph, Table, code, counted


def plan_json(plan: Plan) -> dict[str, Any]:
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
    """One line, for $GITHUB_OUTPUT, and with none of the recipe's text: workflows paste these values into shells."""
    count = min(most or GITHUB_JOB_LIMIT, len(plan.buildable))
    return json.dumps({"include": [{"shard": f"{n}/{count}", "index": n} for n in range(1, count + 1)]})


def plan_blocks(plan: Plan) -> list[Block]:
    rows = [
        [
            code(variant.id),
            " ".join(map(str, variant.targets)) or "the project's own",
            f"unsupported: {variant.unsupported}"
            if variant.unsupported
            else "planned" + ", baseline" * (variant is plan.baseline),
        ]
        for variant in plan.variants
    ]
    count = f"{counted(len(plan.buildable), 'variant')} to build, {len(rows) - len(plan.buildable):,} unsupported."
    return [Paragraph(count), Bullets(plan.notes), Table(["Variant", "Targets", "Status"], rows)]
