"""Programs that are written in Python."""

import asyncio
import os
import signal
import threading

import flitwise
import pytest

POD = flitwise.Scenario({"pod": {"accelerators": 4, "ports": 2}})


@pytest.mark.parametrize("fabric", flitwise.fabrics())
def test_values_go_round_a_ring_by_every_kind_of_call(fabric):
    async def ring(pe):
        right = (pe.id + 1) % pe.accelerators
        inbox = pe.alloc(6, "f32")
        outbox = pe.alloc(3, "f32")
        flags = pe.alloc(2)
        counter = pe.alloc(1, "i16")
        await pe.put_signal(inbox[:3].on(right), [pe.id, 0.5, -1], flags[0].on(right), "swap", 7)
        await pe.put(outbox.on(pe.id), [pe.id * 10] * 3)
        await pe.copy_signal(inbox.on(right)[3:], outbox.on(pe.id), flags[-1].on(right), "add", 1)
        assert [await pe.wait_until(flag, ">", 0) for flag in flags] == [7, 1]
        ticket = await pe.atomic_fetch(counter.on(0), "add", -1)
        await pe.barrier()
        won = await pe.atomic_fetch(counter.on(0), "compare-swap", 99, expected=-4) == -4
        return await pe.get(inbox.on(pe.id)), ticket, won

    values, tickets, wins = zip(*flitwise.run_program(POD | {"pod.fabric": fabric}, ring)["results"], strict=True)
    assert values[0] == [3, 0.5, -1, 30, 30, 30] and values[2] == [1, 0.5, -1, 10, 10, 10]
    assert sorted(tickets) == [-3, -2, -1, 0] and sum(wins) == 1


def test_a_load_takes_what_the_command_says_and_calls_overlap_until_awaited():
    async def loads(pe):
        word = pe.alloc(1).on(1)
        if pe.id == 0:
            await pe.load(word)
            one = pe.now_ns
            for pending in [pe.load(word) for _ in range(10)]:
                await pending
            ten = pe.now_ns
            await pe.compute(500)
            return one, ten - one, pe.now_ns - ten

    one, ten, computed = flitwise.run_program(POD, loads)["results"][0]
    alone = {"workload": {"pattern": "pair", "op": "read", "size": "8B", "count": 1}}
    assert one == flitwise.run(POD | alone)["completion_ns"]
    assert ten < 1.1 * one and computed == pytest.approx(500)


def test_a_fault_can_be_caught_and_names_the_programs_line():
    async def read_the_export(pe):
        secret = pe.alloc(1, private=True)
        address = pe.alloc(1)
        if pe.id == 0:
            await pe.store(secret.on(0), 42)
            await pe.store(address.on(0), pe.export(secret, [1]))
        await pe.barrier()
        try:
            return await pe.load(pe.import_(await pe.load(address.on(0)), 1)) if pe.id else None
        except flitwise.Fault as fault:
            return fault.status, "test_programs.py" in str(fault)

    assert flitwise.run_program(POD, read_the_export)["results"] == [None, 42] + [("protection_violation", True)] * 2


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda pe: 1 / 0, ZeroDivisionError, "division"),
        (lambda pe: asyncio.sleep(0), TypeError, "only its own calls"),
        (lambda pe: pe.store(pe.alloc(1, "u8").on(0), 256), ValueError, "does not fit u8"),
        (lambda pe: pe.get(pe.alloc(4).on(0)[2:9]), IndexError, "array of 4"),
        (lambda pe: pe.put(pe.alloc(1).on(0), [1, 2]), flitwise.Fault, "`put` at"),
        (lambda pe: pe.atomic(pe.alloc(1, "f32").on(0), "add", 1), TypeError, "integers"),
        (lambda pe: pe.atomic(pe.alloc(1).on(0), "compare-swap", 1), ValueError, "expected"),
    ],
)
def test_one_accelerators_exception_ends_the_run_while_the_others_wait(mistake, error, message):
    async def program(pe):
        await (mistake(pe) if pe.id == 2 else pe.barrier())

    with pytest.raises(error, match=message):
        flitwise.run_program(POD, program)


def test_a_plain_function_is_refused_and_ctrl_c_ends_a_loop_that_never_awaits():
    with pytest.raises(TypeError, match="async def"):
        flitwise.run_program(POD, lambda pe: None)

    async def spin(pe):
        while True:
            pass

    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        flitwise.run_program(POD, spin)


def test_a_masked_put_leaves_its_holes():
    async def program(pe):
        theirs = pe.alloc(3, "i16").on(pe.id ^ 1)
        await pe.put(theirs, [1, -2, 3])
        await pe.fence()
        await pe.put_masked(theirs, [7, None, -9])
        await pe.quiet()
        return await pe.get(theirs)

    assert flitwise.run_program(POD, program)["results"][0] == [7, -2, -9]
