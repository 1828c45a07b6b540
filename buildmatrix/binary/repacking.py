"""Finds what a file's device code would weigh in each way of packing it, by compressing its images as nvcc would.

A large file has more than can be compressed in a minute. Then a sample of each target's images stands for the rest.
"""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import lz4.block
import zstandard

from buildmatrix.binary import native, wheels
from buildmatrix.binary.facts import DEBUG_INFO, Binary, Depth, Traits, Weights
from buildmatrix.binary.files import unreadable_as_input_error
from buildmatrix.binary.nvidia import fatbin
from buildmatrix.binary.nvidia.device_code import read_module
from buildmatrix.binary.nvidia.spans import Span

_ZSTD_LEVEL_OF_SIZE = 19  # nvcc's images have exactly the sizes that these levels give
_ZSTD_LEVEL_BY_DEFAULT = 5
_LZ4_LEVEL_OF_SPEED = 2
_ALIGNMENT = 8
_LARGEST_PIECE = 4 << 20  # of one image that is compressed, when sampling
_FEWEST_DRAWS = 3
_MOST_THREADS = 8


class Packing(NamedTuple):
    """How device code is stored. `compress` is a value of nvcc's --compress-mode, or None for as it is now."""

    compress: str | None = None
    strip: bool = False

    def __str__(self) -> str:
        return (self.compress or "as it is") + (", stripped" if self.strip else "")


PACKINGS = [Packing(compress, strip) for compress in (None, "speed", "size") for strip in (False, True)]
Forms = dict[Packing, bytes]  # one image, as each packing would store it


class _Code(NamedTuple):
    """A file of code, alone or in a wheel."""

    content: IO[bytes]
    spans: list[Span]
    is_deflated: bool


class _Read(NamedTuple):
    """An image, or the same share of each of its forms."""

    image: fatbin.Image
    header: bytes
    stored: bytes
    content: bytes
    bare: bytes  # without line tables


class Repacked:
    """A file whose images have been compressed in every way. `budget` is the most bytes to spend that on."""

    def __init__(self, path: Path, binary: Binary, budget: int) -> None:
        self.weights = Weights()
        self._has_line_info = binary.has_line_info
        self._whole: list[tuple[bool, list[tuple[str, Forms]]]] = []  # each file's images, unless they were sampled
        unpacked = sum(code.unpacked_bytes for file in binary.each_file for code in file.targets.values())
        self.weights.sampled_share = min(1, budget / max(unpacked, 1))
        totals: dict[str, dict[Packing, float]] = defaultdict(lambda: defaultdict(float))
        with (
            _code_in(path, binary.spare_copies) as files,
            ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads,
        ):
            for code in files:
                self._weigh_host(code)
                for target, packing, weight in self._weigh_images(code, threads):
                    totals[target][packing] += weight
        self.weights.targets = {
            target: {str(packing): round(weight) for packing, weight in by_packing.items()}
            for target, by_packing in totals.items()
        }

    def _weigh_host(self, code: _Code) -> None:
        for span in (span for span in code.spans if span.is_strippable):
            pieces = wheels.pieces(code.content, span)
            weight = wheels.deflated_size(pieces, zlib.Z_DEFAULT_COMPRESSION) if code.is_deflated else span.size
            if span.part == DEBUG_INFO:
                self.weights.host_debug += weight
            else:
                self.weights.host_symbols += weight

    def _weigh_images(self, code: _Code, threads: ThreadPoolExecutor) -> Iterator[tuple[str, Packing, float]]:
        """Yield weights that sum to each target's in each packing."""
        images = [span.image for span in code.spans if span.image and span.target]
        is_sampled = self.weights.sampled_share < 1
        chosen = _sample(images, self.weights.sampled_share) if is_sampled else {image: image.size for image in images}
        read = [_read(code.content, image, self._has_line_info, may_cut=is_sampled) for image in chosen]
        forms = list(threads.map(_forms_of, read))
        if not is_sampled:
            self._whole.append((code.is_deflated, [(str(i.target), f) for i, f in zip(chosen, forms, strict=True)]))
        weigh: Callable[[bytes], int] = _deflated if code.is_deflated else len
        apart = [{packing: weigh(form) for packing, form in each.items()} for each in forms]
        for packing in PACKINGS:
            # Small neighbours compress against each other in a zip, which weighing them one by one would miss.
            together = 1.0
            if forms and not is_sampled:
                together = weigh(b"".join(each[packing] for each in forms)) / sum(each[packing] for each in apart)
            for (image, stands_for), each, weights in zip(chosen.items(), forms, apart, strict=True):
                yield str(image.target), packing, weights[packing] * together * stands_for / len(each[Packing()])

    def device_bytes(self, sources: list[str], packing: Packing) -> int | None:
        """Return what these targets' images weigh side by side, each as often as it is named. None if sampled."""
        if self.weights.sampled_share < 1:
            return None
        total = 0
        for is_deflated, images in self._whole:
            kept = [forms[packing] for target, forms in images if target in sources]
            total += _deflated(b"".join(kept)) if is_deflated else sum(map(len, kept))
        twice = {target: sources.count(target) - 1 for target in sources}
        return total + sum(count * self.weights.targets[target][str(packing)] for target, count in twice.items())


@contextmanager
def _code_in(path: Path, left_out: list[str]) -> Iterator[Iterator[_Code]]:
    with unreadable_as_input_error(path), path.open("rb") as file:
        if file.read(len(wheels.MAGIC)) == wheels.MAGIC:
            members = (m for m in wheels.members_of(file, Depth.HEADERS) if m.spans and m.binary.follows_the_build)
            members = (m for m in members if m.info.filename not in left_out)
            yield (_Code(m.content, m.spans, m.info.compress_type != zipfile.ZIP_STORED) for m in members)
        else:
            spans = native.read_code(file, Binary("", path.stat().st_size, traits=Traits()), Depth.HEADERS)
            yield iter([_Code(file, spans, is_deflated=False)])


def _sample(images: list[fatbin.Image], share: float) -> dict[fatbin.Image, float]:
    """Return some images of each target and form, with the bytes that each stands for: one from each equal stretch."""
    alike = defaultdict(list)
    for image in images:
        alike[image.target, image.is_compressed].append(image)
    chosen: dict[fatbin.Image, float] = defaultdict(float)
    for own in alike.values():
        own.sort(key=lambda image: image.size)
        on_disk = sum(image.size for image in own)
        unpacked = [max(image.unpacked_size, image.size) for image in own]
        usual_cost = sum(min(size, _LARGEST_PIECE) * image.size for size, image in zip(unpacked, own, strict=True))
        draws = max(_FEWEST_DRAWS, round(share * sum(unpacked) * on_disk / usual_cost))
        stretch = on_disk / draws
        reached, next_draw = 0, stretch / 2
        for image in own:
            reached += image.size
            while next_draw <= reached:
                chosen[image] += stretch
                next_draw += stretch
    return chosen


def _read(file: IO[bytes], image: fatbin.Image, has_line_info: bool, may_cut: bool) -> _Read:
    stored, content = fatbin.read_exactly(file, image.offset, image.size), fatbin.unpack(file, image)
    bare = _without_line_info(image, content) if has_line_info else content
    header = stored[: image.header_size]
    if may_cut and len(content) > _LARGEST_PIECE:
        share = _LARGEST_PIECE / len(content)
        stored, content, bare = (_part_of(whole, share) for whole in (stored, content, bare))
    return _Read(image, header, stored, content, content if bare == content else bare)


def _forms_of(read: _Read) -> Forms:
    image, header, stored, content, bare = read
    forms = {Packing(): stored}
    for mode, compress in _COMPRESSORS.items():
        forms[Packing(mode)] = _padded(header + min(compress(content), content, key=len))
        forms[Packing(mode, True)] = forms[Packing(mode)] if bare == content else _padded(header + compress(bare))
    if bare == content or not image.is_compressed:
        forms[Packing(strip=True)] = stored if bare == content else _padded(header + bare)
    else:
        # Its level of compression is not recorded, so it is taken to shrink as much as at the usual one.
        shrinks_to = len(_zstd(bare, _ZSTD_LEVEL_BY_DEFAULT)) / len(_zstd(content, _ZSTD_LEVEL_BY_DEFAULT))
        forms[Packing(strip=True)] = stored[: len(header) + round((len(stored) - len(header)) * shrinks_to)]
    return forms


def _part_of(whole: bytes, share: float) -> bytes:
    """Return a share of some bytes, from four places, since an image's names, code and tables compress unlike."""
    quarter = len(whole) // 4
    return b"".join(whole[start : start + round(quarter * share)] for start in range(quarter // 3, len(whole), quarter))


def _without_line_info(image: fatbin.Image, content: bytes) -> bytes:
    module = read_module(image, content, Depth.KERNELS)
    if module.has_device_debug or not module.debug_ranges:
        return content  # without -G it would be other code altogether
    ends = [0, *chain.from_iterable(sorted(module.debug_ranges)), len(content)]
    bare = b"".join(content[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True))
    return bare[: len(bare) - module.debug_overhead]


def _zstd(content: bytes, level: int) -> bytes:
    return zstandard.ZstdCompressor(level).compress(content)


def _lz4(content: bytes) -> bytes:
    packed: bytes = lz4.block.compress(content, "high_compression", compression=_LZ4_LEVEL_OF_SPEED, store_size=False)
    return packed


_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "speed": _lz4,
    "size": lambda content: _zstd(content, _ZSTD_LEVEL_OF_SIZE),
}


def _padded(form: bytes) -> bytes:
    return form + bytes(-len(form) % _ALIGNMENT)


def _deflated(content: bytes) -> int:
    return wheels.deflated_size([content], zlib.Z_DEFAULT_COMPRESSION)
