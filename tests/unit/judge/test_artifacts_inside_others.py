import io
import zipfile

import pytest
from compiles import command
from projects import RELEASE, in_process
from runs import build, made_run

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.nvidia import fatbin
from buildmatrix.judge.comparison import compare

OBJECT = RELEASE / "inputs/kernel.o"


@pytest.mark.parametrize(
    ("kept", "code"),
    [(["x/a.abi3.so", "x/b.abi3.so"], 0), (["x/a.cpython-311-x86_64-linux-gnu.so"], 1)],
)
def test_a_library_that_is_gone_from_a_wheel_fails(tmp_path, kept, code):
    before = ["x/a.cpython-311-x86_64-linux-gnu.so", "x/b.cpython-311-x86_64-linux-gnu.so", "x.libs/libz-1a2b3c4d.so"]
    for name, members in (("old.whl", before), ("new.whl", kept)):
        with zipfile.ZipFile(tmp_path / name, "w") as wheel:
            for member in members:
                wheel.write(OBJECT, member)
    result = in_process("compare", "old.whl", "new.whl", "--format", "json", cwd=tmp_path)
    assert (result.code, "no longer builds x/b.so" in result.findings) == (code, code == 1)


@pytest.mark.parametrize(
    ("link", "code"), [("g++ main.o build/libcore.a", 0), ("g++ main.o -lcore", 0), ("g++ a.o", 1)]
)
def test_a_new_static_library_that_is_linked_into_the_program_is_counted_once(link, code):
    run, program = made_run(), Binary("app", 24_000)
    run.builds["base/v"] = build("base/v", artifacts=[program])
    run.builds["v"] = build("v", artifacts=[program, Binary("build/libcore.a", 10_000)], commands=[command(link)])
    assert compare(run).exit_code() == code


def test_a_fatbin_is_found_among_other_data_and_its_magic_number_alone_is_not():
    whole = OBJECT.read_bytes()
    ((start, end),) = fatbin.embedded(io.BytesIO(whole), 0, len(whole))
    data = fatbin.MAGIC + b"other data" * 9 + whole[start:end] + whole[start : start + 200]
    assert list(fatbin.embedded(io.BytesIO(data), 0, len(data))) == [(94, 94 + end - start)]
