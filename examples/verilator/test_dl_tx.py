"""A cocotb version of bench.sv. Run this file with Python. Its arguments go to Verilator: try -DBUG_CARRY."""

import os
import random
import sys
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner
from flitwise import verify
from flitwise.cocotb import Bus, Driver, Monitor, Scoreboard

FULL_RATE = (0x7A120100).to_bytes(4, "little")


@cocotb.test(timeout_time=100, timeout_unit="us")
async def writes_arrive(dut: Any) -> None:
    near = verify.Partner("ualink-tl", 1)
    far = verify.Partner("ualink-tl", 2)
    checker = verify.Monitor("ualink-dl", start="reset")
    scoreboard = Scoreboard[verify.Unit]()

    Clock(dut.clk, 1, "ns").start()
    dut.rst.value = 1
    dut.rx_last_seq.value = 511
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0

    tl = Bus(clock=dut.clk, data=dut.tl_flit, valid=dut.tl_valid, ready=dut.tl_ready, message_bits=dut.tl_message_bits)
    Driver(tl, near, idle=0.1).callbacks.append(scoreboard.expect)
    words = Driver(Bus(clock=dut.clk, data=dut.dl_word, valid=dut.word_valid, ready=dut.word_ready))

    def deliver(seen: verify.Observation) -> None:
        for flit in seen.tl_flits:
            scoreboard.observe(flit)
            far.receive(*flit)

    Monitor(Bus(clock=dut.clk, data=dut.dl_flit, valid=dut.dl_valid), checker).callbacks.append(deliver)

    async def cycle() -> None:
        await RisingEdge(dut.clk)
        if random.random() < 0.03:
            words.send(FULL_RATE)
        if flit := far.tick():
            near.receive(*flit)

    blocks = {256 * block: random.randbytes(random.randint(1, 256)) for block in range(1500)}
    for address, data in blocks.items():
        near.write(2, address, data)
        while near.outstanding > 32:
            await cycle()
    while near.outstanding or scoreboard.waiting:
        await cycle()

    scoreboard.finish()
    assert {address: far.peek(address, len(data)) for address, data in blocks.items()} == blocks
    cocotb.log.info("%s", checker.summary())


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    folder = Path(os.environ.get("CARGO_TARGET_DIR", here.parents[1] / "target")) / "cocotb-bench"
    runner = get_runner("verilator")
    runner.build(
        sources=[here / "dl_tx.sv"],
        hdl_toplevel="dl_tx",
        build_dir=folder,
        timescale=("1ns", "1ps"),
        # Without this definition, Verilator truncates a signal that cocotb reads to 2,048 bits.
        build_args=["-CFLAGS", "-DVL_VALUE_STRING_MAX_WORDS=256", *sys.argv[1:]],
    )
    _, failed = get_results(runner.test(test_module="test_dl_tx", hdl_toplevel="dl_tx", seed=1))
    sys.exit(failed)
