"""The checker and the link partner, for test benches. Each may be used only on the thread that created it.

>>> from flitwise.verify import Monitor
>>> Monitor("ualink-tl").observe(bytes(64)).fields["lower"]["kind"]
'control'
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _native
from ._scenario import Scenario, Source

__all__ = ["Monitor", "Observation", "Partner", "Summary", "Transaction", "Unit", "seal"]

Side: TypeAlias = Literal["near", "far"]


class Unit(NamedTuple):
    """A flit or frame, byte 0 first. Only a TL flit has message bits, and bit 0 belongs to its lower half."""

    data: bytes
    message_bits: int = 0


@dataclass(frozen=True)
class Transaction:
    """A whole request or response. A field is None if the wire leaves it out, or the stream has not shown it."""

    kind: str
    source: int | None
    destination: int | None
    tag: int
    address: int | None
    size: int
    operator: str | None
    status: int | None
    poisoned: bool
    data: bytes
    enables: list[bool] | None


@dataclass(frozen=True)
class Observation:
    """A decoded flit or frame. It prints as `flitwise decode` does, and `fields` is its form under `--json`."""

    fields: dict[str, Any]
    transactions: list[Transaction]
    tl_flits: list[Unit]
    _text: str

    @property
    def violations(self) -> list[dict[str, Any]]:
        """The broken rules. Each has a `rule`, `text`, `clause`, `field` and `value`, and may have a `hint`."""
        return list(self.fields["violations"])

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Summary:
    """The result of a check. It prints as `flitwise check` does, and `fields` is its form under `--json`."""

    fields: dict[str, Any]
    _text: str

    def __str__(self) -> str:
        return self._text


class Monitor:
    """Decodes and checks one link, in one direction or both. The options are those of `flitwise check`."""

    def __init__(
        self,
        layer: str,
        scenario: Source = None,
        *,
        start: Literal["auto", "reset", "mid-stream"] = "auto",
        lossy: bool = False,
        opaque: bool = False,
    ) -> None:
        self._handle = _native.Monitor(layer, Scenario(scenario)._handle, start, lossy, opaque)

    def observe(self, data: bytes, message_bits: int = 0, *, side: Side = "near") -> Observation:
        """Checks the next flit or frame that `side` has sent. A broken rule is reported in the result, not raised."""
        seen = self._handle.observe(side, _bytes(data), message_bits)
        transactions = [Transaction(**fields) for fields in seen["transactions"]]
        tl_flits = [Unit(*flit) for flit in seen["tl_flits"]]
        return Observation(json.loads(seen["json"]), transactions, tl_flits, seen["text"])

    def reset(self, side: Side) -> None:
        """Tells the monitor that one end starts afresh, as it does after its link has been down."""
        self._handle.reset(side)

    def summary(self) -> Summary:
        """Sums up everything that the monitor has observed."""
        fields, text = self._handle.summary()
        return Summary(json.loads(fields), text)


class Partner:
    """One port of accelerator `id`. It answers requests from its memory, and issues the requests that you queue.

    >>> near, far = Partner("sue", 1), Partner("sue", 2)
    >>> tag = near.write(2, 0x1000, b"hello")
    >>> while near.outstanding:
    ...     for sender, receiver in (near, far), (far, near):
    ...         if unit := sender.tick():
    ...             receiver.receive(*unit)
    >>> far.peek(0x1000, 5)
    b'hello'
    """

    def __init__(self, layer: str, id: int, scenario: Source = None) -> None:
        self._handle = _native.Partner(layer, id, Scenario(scenario)._handle)

    def tick(self) -> Unit | None:
        """Advances the clock by one cycle, and returns the flit or frame that is sent in it, if any.

        A cycle is the time of one flit, or of 64 B on Ethernet.
        """
        sent = self._handle.tick()
        return None if sent is None else Unit(*sent)

    def receive(self, data: bytes, message_bits: int = 0) -> None:
        """Receives a flit or frame. Damage is treated as hardware treats it, and a fatal link error is raised."""
        self._handle.receive(_bytes(data), message_bits)

    def read(self, target: int, address: int, size: int) -> int:
        """Queues a read of one transaction, and returns its tag."""
        return self._handle.read(target, address, size)

    def write(self, target: int, address: int, data: bytes) -> int:
        """Queues a write of one transaction, and returns its tag."""
        return self._handle.write(target, address, _bytes(data))

    def fetch_add(self, target: int, address: int, value: int) -> int:
        """Queues an atomic that adds to eight aligned bytes, and returns its tag. The response has the old value."""
        return self._handle.fetch_add(target, address, value)

    def poll(self) -> Transaction | None:
        """Returns the next response to one of the partner's requests, with just the bytes that were asked for."""
        response = self._handle.poll()
        return None if response is None else Transaction(**response)

    @property
    def outstanding(self) -> int:
        """The number of the partner's requests that are waiting for a response."""
        return self._handle.outstanding()

    def peek(self, address: int, size: int) -> bytes:
        """Returns bytes of the partner's memory, which starts as zeros."""
        return self._handle.peek(address, size)

    def poke(self, address: int, data: bytes) -> None:
        """Sets bytes of the partner's memory."""
        self._handle.poke(address, _bytes(data))

    def inject(self, fault: Literal["corrupt", "flip", "drop", "duplicate", "poison"], bit: int = 0) -> None:
        """Queues a fault for the next flit or frame that has a payload. `bit` is the one to flip."""
        self._handle.inject(fault, bit)


def seal(layer: str, data: bytes) -> bytes:
    """Returns `data` with the check bytes of a DL flit or an RS(544,514) codeword, or the FCS of a frame, filled in.

    >>> seal("sue", bytes(64))[60:].hex()
    '08891204'
    """
    return _native.seal(layer, _bytes(data))


def _bytes(data: bytes) -> bytes:
    # `bytes` alone would turn a number into as many zeros.
    return bytes(memoryview(data))
