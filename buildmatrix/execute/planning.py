"""From a command's RECIPE argument to its plan on this machine."""

import os
from collections.abc import Sequence

from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.matrix.plan import Plan, make_plan
from buildmatrix.matrix.recipe_file import find_recipe, load_recipe

_CHANGE_A_BUILD = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CUDAFLAGS", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS",
                   "TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "CMAKE_ARGS", "CMAKE_BUILD_TYPE")  # fmt: skip


def load_plan(recipe: str, only: Sequence[str] = ()) -> Plan:
    """Read the recipe that a path or a bundled name stands for, and expand it to the variants that `only` matches."""
    plan = make_plan(load_recipe(find_recipe(recipe)), THIS_MACHINE, only)
    project = plan.file.recipe.project
    if dropped := [
        name for name in _CHANGE_A_BUILD if os.environ.get(name) and name not in [*project.env, *project.pass_env]
    ]:
        plan.notes.append(
            f"Builds do not inherit {', '.join(dropped)} from this shell. project.pass_env hands a variable on."
        )
    return plan
