"""Link partners, monitors and scoreboards through the Python package."""

import zlib

import flitwise
import pytest
from flitwise.cocotb import Scoreboard
from flitwise.verify import Monitor, Partner, Unit, seal


def talk(ends, monitor):
    """Clocks both ends until the first has a response. Returns the response, and the rules that were violated."""
    broken = []
    for _ in range(100_000):
        for side, sender, receiver in ("near", *ends), ("far", *ends[::-1]):
            if unit := sender.tick():
                broken += [violation["rule"] for violation in monitor.observe(*unit, side=side).violations]
                receiver.receive(*unit)
        if response := ends[0].poll():
            return response, broken
    pytest.fail("there is no response")


@pytest.mark.parametrize("layer", ["ualink-tl", "ualink-dl", "ualink-128g", "nvlink", "sue", "eth-x", "ethlink"])
def test_two_partners_add_to_memory_within_the_rules(layer):
    ends = [Partner(layer, 1), Partner(layer, 2)]
    monitor = Monitor(layer, start="reset")
    ends[1].poke(0x100, bytes([40]))
    tag = ends[0].fetch_add(2, 0x100, 2)
    response, broken = talk(ends, monitor)
    assert (response.tag, response.data, broken, ends[0].outstanding) == (tag, bytes([40] + 7 * [0]), [], 0)
    assert ends[1].peek(0x100, 1) == bytes([42])
    assert monitor.summary().fields["violation_count"] == 0 and "no violation" in str(monitor.summary())


@pytest.mark.parametrize("lossy", [False, True])
def test_an_injected_error_is_replayed_and_breaks_a_rule_unless_it_is_expected(lossy):
    ends = [Partner("ualink-dl", 1), Partner("ualink-dl", 2)]
    monitor = Monitor("ualink-dl", start="reset", lossy=lossy)
    ends[0].write(2, 0, b"abc")
    talk(ends, monitor)
    ends[0].inject("flip", 77)
    ends[0].read(2, 0, 3)
    response, broken = talk(ends, monitor)
    assert (response.data, broken) == (b"abc", [] if lossy else ["dl.crc"])


def test_a_frame_is_sealed_with_the_crc_of_zlib():
    frame = bytes(range(2, 62))
    assert seal("sue", frame + bytes(4)) == frame + zlib.crc32(frame).to_bytes(4, "little")


def test_bad_arguments_raise():
    for call, cause in [
        (lambda: Monitor("ualink-xl"), "ualink-dl"),
        (lambda: Monitor("sue", start="late"), "late"),
        (lambda: Monitor("sue", {"sue.header": "none"}), "sue.header"),
        (lambda: Monitor("ualink-tl").observe(bytes(63)), "63 bytes"),
        (lambda: Monitor("ualink-tl").observe(bytes(64), side="up"), "up"),
        (lambda: Partner("sue", 0).inject("poison"), "no poison"),
    ]:
        with pytest.raises((flitwise.ScenarioError, ValueError), match=cause):
            call()
    with pytest.raises(TypeError):
        Monitor("ualink-tl").observe(64)


def test_a_scoreboard_keeps_order_for_each_key_and_names_what_differs():
    board = Scoreboard(key=lambda unit: unit.message_bits)
    with pytest.raises(AssertionError, match="0 items came out"):
        board.finish()
    for unit in Unit(b"abcd"), Unit(b"efgh"), Unit(b"ijkl", 1):
        board.expect(unit)
    board.observe(Unit(b"ijkl", 1))
    with pytest.raises(AssertionError, match="item 1 differs in bytes 1 to 2"):
        board.observe(Unit(b"aBCd"))
    with pytest.raises(AssertionError, match="not expected"):
        board.observe(Unit(b"ijkl", 1))
    with pytest.raises(AssertionError, match="1 did not"):
        board.finish()
