"""Renders a variant's Dockerfile, and splits it into stages that are built and tagged one by one."""

import re
from dataclasses import dataclass
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from buildmatrix import bundle
from buildmatrix.decoding import read_text
from buildmatrix.errors import InputError
from buildmatrix.matrix.recipe import Environment
from buildmatrix.matrix.variant import Variant
from buildmatrix.worker.spec import BuildSpec

ROOT = "/opt/buildmatrix"
HOME = f"{ROOT}/variant"
_FROM = re.compile(r"^FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?[ \t]*$", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Stage:
    """One FROM of a Dockerfile, and the instructions up to the next."""

    name: str
    parent: str
    instructions: str  # without its FROM and comments

    def copies(self, folder: str) -> bool:
        """Tell whether the stage copies this folder of the context."""
        return bool(re.search(rf"^(COPY|ADD)\s+(--\S+\s+)*(\./)?{folder}\b", self.instructions, re.M | re.I))


def worker_command(spec: BuildSpec, *arguments: str) -> list[str]:
    """Return the command that runs the worker inside a variant's image."""
    return [f"{ROOT}/venv/bin/python" if spec.managed else "python3", f"{HOME}/worker", *arguments]


def render_dockerfile(variant: Variant, spec: BuildSpec, environment: Environment) -> str:
    """Return a variant's Dockerfile, from the recipe's template or the bundled one.

    Only checked names reach the text. Flags, commands and variables travel in variant/spec.json.
    """
    prefixes = [f"--{name}={ROOT}/{name}" for name in ["compiler", *(["cuda"] if spec.uses_cuda else [])]]
    variables = {
        "image": environment.image,
        "managed": spec.managed,
        "cuda": spec.cuda if spec.uses_cuda else None,
        "torch": spec.torch,
        "variant": {
            "id": variant.id,
            "axes": variant.axes,
            "compiler": str(variant.compiler),
            "stdlib": variant.stdlib,
            "targets": [str(target) for target in variant.targets],
        },
        "build_command": worker_command(spec, "build", *(prefixes if spec.managed else [])),
        "enter_command": worker_command(spec, "enter"),
    }
    path = Path(environment.template or bundle.TEMPLATE)
    jinja = SandboxedEnvironment(
        loader=jinja2.DictLoader({"Dockerfile.template": bundle.TEMPLATE.read_text()}),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    try:
        return jinja.from_string(read_text(path)).render(variables)
    except jinja2.TemplateError as error:
        line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise InputError(f"{path}{line}: {error.message}. A template may use: {', '.join(variables)}.") from None


def stages_of(dockerfile: str, template: str | None) -> list[Stage]:
    """Split a Dockerfile into its stages. `template` is the file to blame if it has not the shape that is needed."""
    text = re.sub(r"^[ \t]*(#.*)?\n", "", dockerfile, flags=re.MULTILINE)
    starts = list(_FROM.finditer(text))
    ends = [start.start() for start in starts[1:]] + [len(text)]
    stages = [Stage(m[2] or "", m[1], text[m.end() : end]) for m, end in zip(starts, ends, strict=False)]
    if (
        len(stages) < 2
        or starts[0].start()
        or not stages[-1].copies("variant")
        or "worker" not in stages[-1].instructions
    ):
        raise InputError(
            f"{template}: a template starts with FROM, and its last stage copies variant/ and runs build_command. "
            'The easy way is {% extends "Dockerfile.template" %}, filling its `base` or `toolchain` block.'
        )
    return stages
