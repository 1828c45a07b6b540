"""Turns what a benchmarked call returned into plain arrays, so that two builds' answers can be compared."""

import array
import ctypes
import dataclasses
import hashlib
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...protocol import UNREADABLE_ANSWER, AnswerPart

_MOST_PARTS = 20_000
_DIGEST_DIGITS = 16
_TORCH_TYPES_OF_NUMPY = ("float16", "float32", "float64", "complex64", "complex128", "bool", "int8", "int16", "int32",
                         "int64", "uint8", "uint16", "uint32", "uint64")  # fmt: skip
_NUMBER_FORMATS = frozenset("?bBhHiIlLqQefd")
_OPAQUE = " (an object)"
_INT64 = range(-(1 << 63), 1 << 63)

_Piece = tuple[AnswerPart, memoryview]


class _UnreadableError(Exception):
    """The result holds something that is no number, text, array or container of those."""


def digest_of(result: object) -> str | None:
    """Return a digest of a result's shape and content, or None if the call returned nothing."""
    return take_answer(result, None)[0]


def take_answer(result: object, path: Path | None) -> tuple[str | None, list[AnswerPart]]:
    """Return a result's digest and its parts. With a path, write the parts' bytes there, one after another."""
    if result is None or (type(result) is tuple and result and all(item is None for item in result)):
        return None, []
    state = hashlib.sha1(usedforsecurity=False)
    parts = []
    try:
        with open(path or "/dev/null", "wb") as file:
            for part, content in _pieces(result, ""):
                parts.append(part)
                if len(parts) > _MOST_PARTS:
                    raise _UnreadableError
                state.update(repr(part).encode())
                state.update(content)
                file.write(content)
    except Exception:  # the suite's own types may raise anything, and that must not fail its test
        return UNREADABLE_ANSWER, []
    digest, opaque = state.hexdigest()[:_DIGEST_DIGITS], [part for part in parts if part.place.endswith(_OPAQUE)]
    if opaque == parts and parts:
        return UNREADABLE_ANSWER, []
    return (f"{UNREADABLE_ANSWER}:{digest}" if opaque else digest), parts


def answer_file(scratch: Path, test: str) -> Path:
    """Return where a test's answer is kept for the host, under the agent's scratch folder."""
    return scratch / f"answer-{hashlib.sha256(test.encode()).hexdigest()[:_DIGEST_DIGITS]}"


def _pieces(value: Any, place: str) -> Iterator[_Piece]:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        yield from _of_tensor(torch, value, place)
        if type(value) not in (torch.Tensor, torch.nn.Parameter):  # such as a quantised one, with its scale
            yield from _pieces(vars(value), place)
    elif numpy and "numpy.ma" in sys.modules and numpy.ma.isMaskedArray(value):
        yield from _pieces({"data": value.filled(0), "mask": numpy.ma.getmaskarray(value)}, place)
    elif numpy and isinstance(value, numpy.ndarray | numpy.generic):
        yield from _of_array(numpy, numpy.asarray(value), place)
    elif isinstance(value, complex):
        yield _piece(place, "complex128", [], array.array("d", [value.real, value.imag]))
    elif isinstance(value, float) or (type(value) is int and value in _INT64):
        yield _of_numbers([value], place, [])
    elif value is None or isinstance(value, str | int):
        yield _piece(place, None, [], (value if isinstance(value, str) else repr(value)).encode(errors="replace"))
    elif isinstance(value, list | tuple | deque):
        yield from _of_sequence(value, place)
    elif isinstance(value, Set):
        yield from _of_sequence(sorted(value, key=repr), place)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from _pieces(value[key], f"{place}[{key!r}]")
    elif isinstance(value, SimpleNamespace):
        yield from _pieces(vars(value), place)
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        yield from _pieces(fields | getattr(value, "__dict__", {}), place)
    elif numpy and hasattr(value, "__cuda_array_interface__"):
        yield from _of_array(numpy, numpy.asarray(value.get() if hasattr(value, "get") else value), place)
    elif numpy and hasattr(value, "__array__"):
        yield from _of_array(numpy, numpy.asarray(value), place)
    else:
        try:
            view = memoryview(value)  # bytes, and the arrays of `array` and `ctypes`
        except TypeError:
            yield _piece(place + _OPAQUE, None, [], b"")  # the numbers beside it can still be compared
            return
        kind = view.format.lstrip("@=<")
        is_numeric = kind in _NUMBER_FORMATS and not isinstance(value, bytes | bytearray)
        yield _piece(place, kind if is_numeric else None, list(view.shape or ()), view.tobytes())


def _of_sequence(items: Any, place: str) -> Iterator[_Piece]:
    kinds = set(map(type, items))
    if kinds == {float} or (kinds == {int} and min(items) in _INT64 and max(items) in _INT64):
        yield _of_numbers(items, place, [len(items)])
    elif kinds <= {str, bytes, bool}:
        yield _piece(place, None, [len(items)], repr(list(items)).encode())
    else:
        for number, item in enumerate(items):
            yield from _pieces(item, f"{place}[{number}]")


def _of_numbers(numbers: Any, place: str, shape: list[int]) -> _Piece:
    kind = "d" if isinstance(numbers[0], float) else "q"
    return _piece(place, kind, shape, array.array(kind, numbers))


def _of_array(numpy: Any, values: Any, place: str) -> Iterator[_Piece]:
    if values.dtype.kind not in "biufc":
        yield from _pieces(values.tolist(), place)
        return
    if values.dtype in (numpy.longdouble, numpy.clongdouble):  # their bytes hold padding, which may be anything
        rounded = values.astype(complex if values.dtype.kind == "c" else float)
        yield from _pieces([rounded, (values - rounded).astype(rounded.dtype)], place)
        return
    flat = numpy.ascontiguousarray(values).reshape(-1)
    yield _piece(place, values.dtype.str, list(values.shape), flat.view(numpy.uint8))


def _of_tensor(torch: Any, tensor: Any, place: str) -> Iterator[_Piece]:
    tensor = tensor.detach().cpu()
    if tensor.is_nested:
        yield from _of_sequence(tensor.unbind(), place)
        return
    if tensor.layout is not torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        yield from _of_sequence([list(sparse.shape), sparse.indices(), sparse.values()], place)
        return
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if str(tensor.dtype).removeprefix("torch.") not in _TORCH_TYPES_OF_NUMPY:
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)  # it holds them exactly
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    size = tensor.numel() * tensor.element_size()
    if size and not tensor.data_ptr():  # a subclass that keeps its values elsewhere
        raise _UnreadableError
    # Not through numpy, which torch does not need.
    content = (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else b""
    yield _piece(place, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), content)


def _piece(place: str, dtype: str | None, shape: list[int], content: Any) -> _Piece:
    view = memoryview(content)
    return AnswerPart(place, dtype, shape, view.nbytes), view
