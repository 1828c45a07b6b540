"""From a command's RECIPE argument to its plan on this machine."""

from collections.abc import Sequence

from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.matrix.plan import Plan, make_plan
from buildmatrix.matrix.recipe_file import find_recipe, load_recipe


def load_plan(recipe: str, only: Sequence[str] = ()) -> Plan:
    """Read the recipe that a path or a bundled name stands for, and expand it to the variants that `only` matches."""
    return make_plan(load_recipe(find_recipe(recipe)), THIS_MACHINE, only)
