"""Where the template, the example recipes and their suite are, in a wheel or a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries these files inside the package, and a checkout has them beside it.
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
TEMPLATE = ROOT / "Dockerfile.template"
WORKER = _PACKAGE / "worker"
RECIPES = {name: ROOT / "recipes" / f"{name}.toml" for name in ("example", "example-system")}
