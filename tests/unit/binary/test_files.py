"""The reader on a stored object file: alone, in an archive and in a wheel."""

import io
import re
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import RELEASE, in_process

from buildmatrix.binary.files import read_binary
from buildmatrix.binary.inspection import inspect_file
from buildmatrix.binary.nvidia.fatbin import MAGIC
from buildmatrix.errors import InputError

OBJECT = (RELEASE / "inputs/kernel.o").read_bytes()


def alone(content):
    return content


def in_archive(content):
    header = f"{'kernel.o/':<48}{len(content):<10}`\n"
    return b"!<arch>\n" + header.encode() + content


def in_wheel(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr(zipfile.ZipInfo("x/lib.so"), content, zipfile.ZIP_DEFLATED)
        wheel.writestr(zipfile.ZipInfo("x-1.0.dist-info/WHEEL"), "Wheel-Version: 1.0\n")
    return buffer.getvalue()


PACKINGS = [alone, in_archive, in_wheel]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("binary") / "given.so"

    def save(content):
        path.write_bytes(content)
        return path

    return save


@pytest.mark.parametrize("pack", PACKINGS)
def test_kernels_are_found_and_parts_add_up(saved, pack):
    binary = read_binary(saved(pack(OBJECT)))
    counts = {target: code.kernel_count for target, code in binary.targets.items()}
    assert counts == {"sm_80": 2, "sm_90": 2, "compute_90": 2}
    assert binary.targets["sm_80"].kernels["_Z5scalePf"].registers == 8
    assert sum(binary.parts.values()) == len(pack(OBJECT))


def test_an_inspection_reads_a_large_files_kernels_only_when_a_question_needs_them(saved, monkeypatch):
    monkeypatch.setattr("buildmatrix.binary.inspection._QUICK_TO_READ_WHOLE", 1000)
    path = saved(OBJECT)
    assert not inspect_file(path, [], False, None).binary.kernels_by_targets
    assert inspect_file(path, ["A100"], False, None).binary.kernels_by_targets


def test_an_inspection_says_when_a_size_is_borrowed(saved):
    inspection = inspect_file(saved(OBJECT), [], False, "8.0+PTX")
    assert inspection.predicted_size == len(OBJECT) - inspection.binary.targets["sm_90"].bytes
    assert inspection.binary.notes == ["The file has no compute_80, so its size is taken to be that of compute_90."]


@pytest.mark.parametrize("pack", PACKINGS)
@pytest.mark.parametrize(
    ("offset", "value", "cause", "advice"),
    [
        pytest.param(4, b"\x07\0", "version 7, which is unknown", "Upgrade", id="fatbin version"),
        pytest.param(18, b"\x02\x02", "version 0x202, which is unknown", "Upgrade", id="image version"),
        pytest.param(56, struct.pack("<Q", 0x1000), "compressed in a way that is unknown", "Upgrade", id="flags"),
        pytest.param(72, struct.pack("<Q", 1 << 40), "past the limit", "Check the file", id="unpacked size"),
    ],
)
def test_what_is_unknown_or_too_large_is_said_to_be(saved, pack, offset, value, cause, advice):
    data = bytearray(OBJECT)
    start = data.index(MAGIC + b"\x01\0\x10\0") + offset
    data[start : start + len(value)] = value
    result = in_process("inspect", saved(pack(bytes(data))), "--kernels")
    assert result.code == 2
    assert re.search(f"given.so: .*{cause}.*{advice}", result.err)


def test_a_wheel_that_claims_too_much_is_not_unpacked(saved, monkeypatch):
    monkeypatch.setattr("buildmatrix.binary.wheels.MAX_WHEEL_BYTES", 1000)
    with pytest.raises(InputError, match="past the limit"):
        read_binary(saved(in_wheel(OBJECT)))


@pytest.mark.parametrize("pack", PACKINGS)
def test_a_cut_file_is_refused(saved, pack):
    data = pack(OBJECT)
    for length in range(0, len(data), 101):
        with pytest.raises(InputError, match="cannot be read"):
            read_binary(saved(data[:length]))


@settings(max_examples=80)
@given(st.sampled_from(PACKINGS), st.randoms(use_true_random=True))
def test_damage_is_refused_or_still_adds_up(saved, pack, chance):
    data = bytearray(pack(OBJECT))
    headers = [found.start() for found in re.finditer(re.escape(MAGIC) + b"|\x7fELF|PK\x01\x02", data)]
    for _ in range(chance.randint(1, 6)):
        near = chance.choice([chance.choice(headers), len(data) - 2500, chance.randrange(len(data))])
        data[min(near + chance.randrange(chance.choice([128, 2500])), len(data) - 1)] = chance.choice([0, 1, 128, 255])
    try:
        binary = read_binary(saved(data))
    except InputError as error:
        assert "given.so: cannot be read" in str(error)
    else:
        assert sum(binary.parts.values()) == len(data)
