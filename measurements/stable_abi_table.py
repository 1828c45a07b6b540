"""Prints buildmatrix/binary/stable_abi.json, from torch's first wheel of each minor version since 2.9."""

import json
import sys
from pathlib import Path

from buildmatrix.binary.facts import version_key
from buildmatrix.execute.toolchains.torch_releases import release_in

if __name__ == "__main__":
    table, known = {}, set()
    wheels = {Path(name).name.split("-")[1]: Path(name) for name in sys.argv[1:]}
    for version in sorted(wheels, key=version_key):
        names = {name for library in release_in(wheels[version]).values() for name in library.exports}
        table[version] = sorted(name for name in names - known if name.startswith(("aoti_torch_", "torch_")))
        known |= names
    print("{\n" + ",\n".join(f'"{version}": {json.dumps(names)}' for version, names in table.items()) + "\n}")
