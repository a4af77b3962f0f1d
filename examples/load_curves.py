"""How hard can each fabric be driven before its tail latency climbs, and what does a lock cost on it?

pip install . pandas matplotlib
python examples/load_curves.py curves.png [READS]
"""

import sys

import flitwise
import matplotlib.pyplot as plt

POD = flitwise.Scenario({"pod.accelerators": 8, "pod.ports": 2})
TURNS = 20


async def take_turns(pe: flitwise.Pe) -> int:
    """Adds to a counter on accelerator 0, under a ticket lock."""
    words = pe.alloc(3).on(0)
    tickets = words[0]
    serving = words[1]
    counter = words[2]
    for _ in range(TURNS):
        ticket = await pe.atomic_fetch(tickets, "add", 1)
        while await pe.load(serving) != ticket:
            pass
        await pe.store(counter, await pe.load(counter) + 1)
        await pe.fence()
        await pe.atomic(serving, "add", 1)
    await pe.barrier()
    return int(await pe.load(counter))


def main(path: str = "curves.png", count: str = "20k") -> None:
    reads = POD | {"workload": {"pattern": "uniform", "op": "read", "size": "256B", "count": count}}
    loads = [0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9]
    points = flitwise.sweep(reads, {"pod.fabric": flitwise.fabrics(), "workload.load": loads}).to_frame()
    # Overloaded points are left out, because their latency only reflects how long the run was.
    steady = points[points["bottleneck"] == "offered-load"]
    curves = steady.pivot(index="workload.load", columns="pod.fabric", values="latency_p99_ns")[flitwise.fabrics()]
    print(curves.round())

    turns = {}
    for fabric in flitwise.fabrics():
        run = flitwise.run_program(POD | {"pod.fabric": fabric}, take_turns)
        assert run["results"] == [8 * TURNS] * 8, "the lock let two in"
        turns[fabric] = run["completion_ns"] / (8 * TURNS)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    curves.plot(ax=left, marker="o", xlabel="offered load", ylabel="P99 (ns)", title="Reads of 256 B from random peers")
    right.barh(list(turns), list(turns.values()), color=[f"C{index}" for index in range(len(turns))])
    right.set(xlabel="ns for each turn", title="A contended lock")
    right.invert_yaxis()
    figure.savefig(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
