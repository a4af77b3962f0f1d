"""A driver, a monitor and a scoreboard for cocotb 2. Create them inside a test, since each starts at once."""

from __future__ import annotations

import random
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import cocotb
from cocotb.triggers import RisingEdge

from . import verify
from .verify import Observation, Partner, Side, Unit

__all__ = ["Bus", "Driver", "Monitor", "Scoreboard"]

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class Bus:
    """Signals that move a beat on each rising edge with `valid` and `ready` high. Byte 0 is bits 7 to 0 of `data`.

    A beat is a whole flit, unless there is a `last`. Then a flit or frame takes several, and `keep` has a bit for each
    byte in use, as in AXI4-Stream.
    """

    clock: Any
    data: Any
    valid: Any
    ready: Any = None
    last: Any = None
    keep: Any = None
    message_bits: Any = None

    def _is_ready(self) -> bool:
        return self.ready is None or self.ready.value == 1


class Driver:
    """Drives a bus with the flits or frames that it is given, and with those that a `partner` sends.

    The driver leaves the share `idle` of cycles empty, chosen at random with cocotb's seed. The partner is clocked in
    each cycle in which the bus could take something new.
    """

    def __init__(self, bus: Bus, partner: Partner | None = None, *, idle: float = 0.0) -> None:
        if not 0 <= idle < 1:
            raise ValueError(f"`idle` cannot be {idle}: give a share from 0 to below 1")
        self._bus = bus
        self._partner = partner
        self._idle = idle
        self._queue: deque[Unit] = deque()
        #: Each callback is called with a flit or frame when the design has taken the whole of it.
        self.callbacks: list[Callable[[Unit], object]] = []
        bus.valid.value = 0
        cocotb.start_soon(self._run())

    def send(self, data: bytes, message_bits: int = 0) -> None:
        """Queues a flit or frame."""
        self._queue.append(Unit(data, message_bits))

    def _next(self) -> Unit | None:
        if random.random() < self._idle:
            return None
        if self._queue:
            return self._queue.popleft()
        return self._partner.tick() if self._partner else None

    async def _run(self) -> None:
        while True:
            if unit := self._next():
                await self._drive(unit)
                for callback in self.callbacks:
                    callback(unit)
            else:
                self._bus.valid.value = 0
                await RisingEdge(self._bus.clock)

    async def _drive(self, unit: Unit) -> None:
        bus = self._bus
        size = len(unit.data)
        width = len(bus.data) // 8
        for signal, is_needed in ("last", size > width), ("keep", size % width), ("message_bits", unit.message_bits):
            if is_needed and getattr(bus, signal) is None:
                raise ValueError(f"a bus of {width} bytes needs `{signal}` to carry this flit or frame of {size}")
        for start in range(0, size, width):
            beat = unit.data[start : start + width]
            for handle, value in (
                (bus.valid, 1),
                (bus.data, int.from_bytes(beat, "little")),
                (bus.last, int(start + width >= size)),
                (bus.keep, (1 << len(beat)) - 1),
                (bus.message_bits, unit.message_bits),
            ):
                if handle is not None:
                    handle.value = value
            await RisingEdge(bus.clock)
            while not bus._is_ready():
                await RisingEdge(bus.clock)


class Monitor:
    """Passes what crosses a bus to a `checker`, and then to any `partner`. A broken rule fails the test.

    For both directions of a link, give two monitors the same checker, and one of them the far `side`.
    """

    def __init__(
        self, bus: Bus, checker: verify.Monitor, partner: Partner | None = None, *, side: Side = "near"
    ) -> None:
        self._bus = bus
        self._checker = checker
        self._partner = partner
        self._side = side
        #: Each callback is called with the checker's observation of each flit or frame.
        self.callbacks: list[Callable[[Observation], object]] = []
        cocotb.start_soon(self._run())

    async def _run(self) -> None:
        bus = self._bus
        data = b""
        while True:
            await RisingEdge(bus.clock)
            if bus.valid.value == 1 and bus._is_ready():
                data += self._beat()
                if bus.last is None or _number(bus.last):
                    self._take(Unit(data, 0 if bus.message_bits is None else _number(bus.message_bits)))
                    data = b""

    def _beat(self) -> bytes:
        """Returns the bytes of the current beat that `keep` selects."""
        bus = self._bus
        bits = str(bus.data.value)
        keep = -1 if bus.keep is None else _number(bus.keep)
        # Bytes that are not kept may be X.
        kept = [bits[end - 8 : end] for byte, end in enumerate(range(len(bits), 7, -8)) if keep >> byte & 1]
        return bytes(_number(bus.data, byte_bits) for byte_bits in kept)

    def _take(self, unit: Unit) -> None:
        seen = self._checker.observe(*unit, side=self._side)
        if seen.violations:
            raise AssertionError(str(seen))
        try:
            for callback in self.callbacks:
                callback(seen)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{seen}") from error
        if self._partner:
            self._partner.receive(*unit)


def _number(signal: Any, bits: str | None = None) -> int:
    try:
        return int(bits or str(signal.value), 2)
    except ValueError:
        raise AssertionError(f"{signal._path} has X or Z in a valid beat: {signal.value}") from None


class Scoreboard(Generic[Item]):
    """Checks that what comes out of a design is what went in, in order.

    With a `key`, only items with the same key must keep their order.
    """

    def __init__(self, key: Callable[[Item], Hashable] = lambda _: None) -> None:
        self._key = key
        self._expected: defaultdict[Hashable, deque[Item]] = defaultdict(deque)
        self.matched = 0

    @property
    def waiting(self) -> int:
        """How many items are still expected."""
        return sum(map(len, self._expected.values()))

    def expect(self, item: Item) -> None:
        """Notes that `item` has gone into the design."""
        self._expected[self._key(item)].append(item)

    def observe(self, item: Item) -> None:
        """Fails unless `item` is the next that is expected."""
        queue = self._expected[self._key(item)]
        if not queue:
            raise AssertionError(f"item {self.matched} was not expected: {item}")
        if item != (wanted := queue.popleft()):
            raise AssertionError(f"item {self.matched} {_difference(item, wanted)}")
        self.matched += 1

    def finish(self) -> None:
        """Fails if anything is still expected, or if nothing has come out at all."""
        if self.waiting or not self.matched:
            raise AssertionError(f"{self.matched} items came out, and {self.waiting} did not")


def _difference(item: object, wanted: object) -> str:
    if isinstance(item, Unit) and isinstance(wanted, Unit) and len(item.data) == len(wanted.data):
        wrong = [at for at, (got, other) in enumerate(zip(item.data, wanted.data, strict=True)) if got != other]
        if wrong:
            rows = f"  got      {item.data.hex(' ', -4)}\n  expected {wanted.data.hex(' ', -4)}"
            return f"differs in bytes {wrong[0]} to {wrong[-1]}\n{rows}"
    return f"differs\n  got      {item}\n  expected {wanted}"
