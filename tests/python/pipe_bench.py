"""Sends frames of several beats through pipe.sv. test_hardware.py runs these tests in cocotb."""

import random

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from flitwise import verify
from flitwise.cocotb import Bus, Driver, Monitor, Scoreboard


async def write_and_read(dut, layer, corrupt_size=None):
    near = verify.Partner(layer, 1)
    far = verify.Partner(layer, 2)
    Clock(dut.clk, 1, "ns").start()
    dut.rst.value = 1
    dut.corrupt.value = 0
    dut.out_ready.value = 0
    dut.in_valid.value = 0
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    signals = "data", "valid", "ready", "last", "keep"
    into, out = (Bus(clock=dut.clk, **{name: dut[f"{end}_{name}"] for name in signals}) for end in ("in", "out"))
    checker = verify.Monitor(layer, start="reset")
    scoreboard = Scoreboard(key=lambda transaction: transaction.tag)
    sent = verify.Monitor(layer)

    def expect(unit):
        for transaction in sent.observe(*unit).transactions:
            scoreboard.expect(transaction)

    def observe(seen):
        for transaction in seen.transactions:
            scoreboard.observe(transaction)

    Driver(into, near, idle=0.2).callbacks.append(expect)
    Monitor(out, checker, far).callbacks.append(observe)

    async def response():
        while not (done := near.poll()):
            await RisingEdge(dut.clk)
            dut.out_ready.value = random.random() < 0.7
            if unit := far.tick():
                assert not checker.observe(*unit, side="far").violations
                near.receive(*unit)
        return done

    for size in range(60, 70):
        dut.corrupt.value = size == corrupt_size
        data = random.randbytes(size)
        near.write(2, 256 * size, data)
        await response()
        near.read(2, 256 * size, size)
        assert (await response()).data == data
    scoreboard.finish()
    assert scoreboard.matched == 20


@cocotb.test(timeout_time=1, timeout_unit="ms")
@cocotb.parametrize(layer=["sue", "eth-x", "ethlink"])
async def frames_cross_whole(dut, layer):
    await write_and_read(dut, layer)


@cocotb.test(timeout_time=1, timeout_unit="ms", expect_fail=True)
async def a_corrupted_frame_fails_the_test(dut):
    await write_and_read(dut, "sue", corrupt_size=65)
