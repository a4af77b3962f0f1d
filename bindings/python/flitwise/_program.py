"""The calls that a program can make.

`docs/guides/programs.md` says what each call does, and what it promises.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from . import _native

T = TypeVar("T")
DType = Literal["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64"]
Operator = Literal["add", "and", "or", "xor", "min", "max", "swap", "compare-swap"]

# The format character of the `struct` module for each element type.
_STRUCT_CODES = {
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "f32": "f",
    "f64": "d",
}


def _width(dtype: str) -> int:
    if dtype not in _STRUCT_CODES:
        raise ValueError(f"{dtype!r} is not an element type: choose from {', '.join(_STRUCT_CODES)}")
    return int(dtype[1:]) // 8


def _select(length: int, index: int | slice) -> range:
    """Returns the elements that an index or a slice selects.

    A slice beyond the end is an error here, since a shorter transfer would pass unnoticed.
    """
    if not isinstance(index, slice):
        start = range(length)[index]
        return range(start, start + 1)
    if index.step not in (None, 1) or any(abs(end or 0) > length for end in (index.start, index.stop)):
        raise IndexError(f"{index} is not a contiguous range of elements in an array of {length}")
    return range(length)[index]


@dataclass(frozen=True)
class Pointer:
    """An array in the memory of one accelerator. An index gives one element of it, and a slice several."""

    _handle: _native.Pointer
    dtype: DType
    _length: int

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Pointer:
        elements = _select(self._length, index)
        width = _width(self.dtype)
        handle = self._handle.slice(elements.start * width, (elements.start + len(elements)) * width)
        return replace(self, _handle=handle, _length=len(elements))

    def _pack(self, values: Iterable[float]) -> bytes:
        all_values = list(values)
        try:
            return struct.pack(f"<{len(all_values)}{_STRUCT_CODES[self.dtype]}", *all_values)
        except struct.error as error:
            raise ValueError(f"a value does not fit {self.dtype}: {error}") from None

    def _unpack(self, data: bytes) -> list[Any]:
        return list(struct.unpack(f"<{self._length}{_STRUCT_CODES[self.dtype]}", data))

    def _signal_word(self) -> _native.Pointer:
        if self.dtype != "u64":
            raise TypeError(f"a signal is a u64, and this word is {self.dtype}")
        return self._handle


@dataclass(frozen=True)
class Array:
    """An array that every accelerator has. An index gives one element of it, and a slice several."""

    _handle: _native.Symmetric
    dtype: DType
    _length: int

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Array:
        elements = _select(self._length, index)
        width = _width(self.dtype)
        handle = self._handle.slice(elements.start * width, (elements.start + len(elements)) * width)
        return replace(self, _handle=handle, _length=len(elements))

    def on(self, accelerator: int) -> Pointer:
        """Returns a pointer to the copy of the array on `accelerator`."""
        return Pointer(self._handle.on(accelerator), self.dtype, self._length)


class Pending(Generic[T]):
    """A call that has started. Await it at once to block, or later, or never. It raises `Fault` if it fails."""

    def __init__(self, call: _native.Call, parse: Callable[[Any], T]) -> None:
        self._call: _native.Call | None = call
        self._parse = parse

    def __await__(self) -> Generator[_native.Call, Any, T]:
        call = self._call
        self._call = None
        if call is None:
            raise RuntimeError("this call has been awaited already")
        return self._parse((yield call))


def _without_result(call: _native.Call) -> Pending[None]:
    return Pending(call, lambda _: None)


class Pe:
    """A processing element: one accelerator, as its program sees it. The program's own code takes no simulated time."""

    def __init__(self, handle: _native.Pe) -> None:
        self._handle = handle
        self.id = handle.id()
        self.accelerators = handle.accelerators()

    def _here(self) -> _native.Pe:
        """Returns a handle that knows the caller's line, so that a fault or a stall can name it."""
        frame = sys._getframe(2)
        return self._handle.called_from(frame.f_code.co_filename, frame.f_lineno)

    @property
    def now_ns(self) -> float:
        """The simulated time since the start."""
        return self._handle.now_ns()

    def alloc(self, length: int, dtype: DType = "u64", *, private: bool = False) -> Array:
        """Allocates an array of zeros.

        Every accelerator must make the same allocations. Others can reach a private array only through `export`.
        """
        return Array(self._here().alloc(length * _width(dtype), private), dtype, length)

    def export(self, array: Array, peers: Iterable[int], *, writable: bool = False) -> int:
        """Lets `peers` reach this accelerator's private array, and returns the address for their `import_`."""
        return self._here().export(array._handle, list(peers), writable)

    def revoke(self, address: int) -> None:
        """Ends an export."""
        self._here().revoke(address)

    def import_(self, address: int, length: int, dtype: DType = "u64") -> Pointer:
        """Maps what another accelerator has exported."""
        return Pointer(self._here().import_(address, length * _width(dtype)), dtype, length)

    def put(self, to: Pointer, values: Iterable[float]) -> Pending[None]:
        """Writes the first elements of `to`. The call is ready once they have left, long before they arrive."""
        return _without_result(self._here().put(to._handle, to._pack(values)))

    def store(self, to: Pointer, value: float) -> Pending[None]:
        """Writes one element, as `put` does."""
        return _without_result(self._here().put(to._handle, to._pack([value])))

    def put_masked(self, to: Pointer, values: Iterable[float | None]) -> Pending[None]:
        """Writes as `put` does, with byte enables: where a value is None, memory stays as it is."""
        disabled_bytes = [None] * _width(to.dtype)
        data = [byte for value in values for byte in (disabled_bytes if value is None else to._pack([value]))]
        return _without_result(self._here().put_masked(to._handle, data))

    def put_signal(
        self, to: Pointer, values: Iterable[float], word: Pointer, operator: Operator, operand: int
    ) -> Pending[None]:
        """Does a `put`, and then an atomic on a word of the same accelerator. The atomic cannot overtake the data."""
        signal = (operator, operand, None)
        return _without_result(self._here().put_signal(to._handle, to._pack(values), word._signal_word(), signal))

    def get(self, source: Pointer) -> Pending[list[Any]]:
        """Reads all of `source`."""
        return Pending(self._here().get(source._handle), source._unpack)

    def load(self, source: Pointer) -> Pending[Any]:
        """Reads the first element of `source`."""
        first = source[0]
        return Pending(self._here().get(first._handle), lambda data: first._unpack(data)[0])

    def atomic(self, word: Pointer, operator: Operator, operand: int, *, expected: int | None = None) -> Pending[None]:
        """Does an atomic that returns nothing. A `compare-swap` stores `operand` if it finds `expected`."""
        return _without_result(self._here().atomic(word._handle, word.dtype, (operator, operand, expected)))

    def atomic_fetch(
        self, word: Pointer, operator: Operator, operand: int, *, expected: int | None = None
    ) -> Pending[int]:
        """Does an atomic as `atomic` does, and returns the value that the word held before."""
        return Pending(self._here().atomic_fetch(word._handle, word.dtype, (operator, operand, expected)), int)

    def copy(self, to: Pointer, source: Pointer) -> Pending[None]:
        """Copies with the copy engine. The call is ready once the last byte has arrived.

        One of the two arrays must be on this accelerator.
        """
        return _without_result(self._here().copy(to._handle, source._handle))

    def copy_signal(
        self, to: Pointer, source: Pointer, word: Pointer, operator: Operator, operand: int
    ) -> Pending[None]:
        """Does a `copy` from this accelerator, and then signals as `put_signal` does."""
        signal = (operator, operand, None)
        return _without_result(self._here().copy_signal(to._handle, source._handle, word._signal_word(), signal))

    def fence(self) -> Pending[None]:
        """Ensures that no later write, atomic or copy overtakes an earlier one to the same accelerator."""
        return _without_result(self._here().fence())

    def quiet(self) -> Pending[None]:
        """Waits until all that this accelerator has started is done."""
        return _without_result(self._here().quiet())

    def wait_until(
        self, word: Array, comparison: Literal["==", "!=", ">", ">=", "<", "<="], value: int
    ) -> Pending[int]:
        """Waits until this accelerator's `word` satisfies the `comparison` with `value`, and returns the word."""
        return Pending(self._here().wait_until(word._handle, word.dtype, comparison, value), int)

    def barrier(self) -> Pending[None]:
        """Does a `quiet`, and then waits until every accelerator has reached the barrier.

        Unlike other calls, it starts only when it is awaited.
        """
        return _without_result(self._here().barrier())

    def compute(self, ns: int) -> Pending[None]:
        """Lets `ns` whole nanoseconds pass, while the fabric and the copy engine keep working."""
        return _without_result(self._here().compute(ns))

    def invalidate(self) -> None:
        """Empties the cache of remote loads, on a fabric that has one."""
        self._handle.invalidate()
