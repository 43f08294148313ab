"""Works out which bytes of a buffer make an array, and of what type and shape."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

# The types that NumPy lacks, by their names in PyTorch and JAX: hrr's name, and their bytes.
NARROW = {
    "bfloat16": ("bf16", 2),
    "float8_e4m3fn": ("f8e4m3", 1),
    "float8_e5m2": ("f8e5m2", 1),
    "float8_e4m3fnuz": ("f8e4m3fnuz", 1),
    "float8_e5m2fnuz": ("f8e5m2fnuz", 1),
}
# The names that mean one type in NumPy, and another in hrr, PyTorch or C.
AMBIGUOUS = {
    "i8": "int8 or int64",
    "u8": "uint8 or uint64",
    "int": "int32 or int64",
    "float": "float32 or float64",
}


class Element(NamedTuple):
    dtype: numpy.dtype[Any]
    # The bytes of one on the GPU.
    width: int
    # hrr's name for a type that is widened to float32.
    widen: str | None


def _plain(dtype: Any) -> Element:
    plain = numpy.dtype(dtype)
    if plain.hasobject or plain.itemsize == 0 or plain.shape:
        raise TypeError(f"GPU memory cannot be read as {plain}; give a numeric dtype")
    return Element(plain, plain.itemsize, None)


def _narrow(name: str, width: int) -> Element:
    return Element(numpy.dtype("float32"), width, name)


def recorded(name: str | None) -> Element:
    """A type that the trace tells, such as f32. Where it tells none, bytes."""
    widths = dict(NARROW.values())
    if name in widths:
        return _narrow(name, widths[name])
    if name == "bool":
        return _plain(bool)
    return _plain(f"<{name[0]}{int(name[1:]) // 8}" if name else "uint8")


def given(dtype: Any) -> Element:
    """A type of NumPy or PyTorch, its name there, or its name in hrr."""
    name = str(dtype).removeprefix("torch.")
    if name in NARROW:
        return _narrow(*NARROW[name])
    if name in AMBIGUOUS:
        raise ValueError(f"the dtype {name!r} is ambiguous; give {AMBIGUOUS[name]}")
    if name in dict(NARROW.values()) or re.fullmatch("[fiu](16|32|64)", name):
        return recorded(name)
    return _plain(name if name != str(dtype) else dtype)


def fit(shape: int | Sequence[int], element: Element, size: int) -> tuple[int, ...]:
    """The shape with any -1 worked out. Fails if it needs more than `size` bytes."""
    sides = [operator.index(side) for side in numpy.atleast_1d(shape)]
    if sides.count(-1) > 1 or min(sides, default=0) < -1:
        raise ValueError(f"the shape {shape} has a negative side; one side may be -1")
    known = element.width * math.prod(side for side in sides if side != -1)
    if known > size:
        raise ValueError(
            f"the shape {shape} needs {known} bytes, and the argument has {size}"
        )
    return tuple(size // max(known, 1) if side == -1 else side for side in sides)
