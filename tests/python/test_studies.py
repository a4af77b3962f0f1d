"""Runs, comparisons and sweeps through the Python package."""

import json
import os
import pickle
import signal
import threading

import flitwise
import numpy
import pandas
import pytest

ENDLESS = {"workload.count": 10**9, "fidelity": "flit"}


def test_a_file_a_dict_and_text_give_what_the_command_gives(command, examples):
    path = examples / "link-down.toml"
    expected = json.loads(command("run", path, "--set", "workload.count=3000", "--json").stdout)
    fewer = {"workload.count": numpy.int64(3000)}
    for scenario in (flitwise.Scenario(path) | fewer, flitwise.Scenario.parse(path.read_text()) | fewer):
        assert flitwise.run(scenario) == expected
    result = flitwise.run(expected["scenario"])
    assert result == expected == pickle.loads(pickle.dumps(result))
    assert str(result) == command("run", path, "--set", "workload.count=3000").stdout.rstrip()


def test_a_cluster_runs_and_is_compared_and_swept():
    ring = {"cluster": {"pods": 4, "nic_rate": "100Gb/s"}, "pod.ports": 4, "workload.algorithm": "ring"}
    ring["workload.size"] = "8GiB"
    through_eight_nics = 8 * 12.5 * 4096 / (4096 + 26)
    for run in flitwise.compare(ring, ["nvlink", "sue"])["runs"]:
        assert run["collectives"][0]["busbw_gbytes_per_s"] == pytest.approx(through_eight_nics, rel=0.01)
    rows = flitwise.sweep(ring, {"cluster.nics": [2, 8]})["rows"]
    assert rows[0]["completion_ns"] == pytest.approx(4 * flitwise.run(ring)["completion_ns"], rel=0.01)
    assert [row["bottleneck"] for row in rows] == ["nic", "nic"]


@pytest.mark.parametrize(("key", "value"), [("link.rat", "1"), ("link.rate", "fast"), ("pod.accelerators", 5000)])
def test_bad_input_raises_the_commands_message(command, key, value):
    with pytest.raises(flitwise.ScenarioError) as raised:
        flitwise.run({key: value})
    assert f"error: {raised.value}\n" == command("run", "--set", f"{key}={value}", status=2).stderr


def test_other_bad_input_is_named_before_anything_runs(tmp_path):
    for study, message in [
        (lambda: flitwise.run({"workload.load": None}), "it cannot be None"),
        (lambda: flitwise.run(tmp_path / "missing.toml"), "cannot read"),
        (lambda: flitwise.run(ENDLESS, report=tmp_path / "no/such.html"), "cannot write"),
        (lambda: flitwise.compare(ENDLESS, ["infiniband"]), "neither a fabric"),
        (lambda: flitwise.sweep(ENDLESS, {"link.rate": "400Gb/s"}), "is one value"),
    ]:
        with pytest.raises(flitwise.ScenarioError, match=message):
            study()


def test_an_output_replaces_neither_the_scenario_nor_another(tmp_path):
    file = tmp_path / "pod.toml"
    file.write_text("seed = 1")
    for outputs in [{"report": file}, {"report": tmp_path / "same", "timeline": tmp_path / "same"}]:
        with pytest.raises(flitwise.ScenarioError, match="would replace"):
            flitwise.run(flitwise.Scenario(file) | {"seed": 2}, **outputs)
    flitwise.sweep({"workload.count": 5}, {"seed": [1]}, tmp_path / "new", report=tmp_path / "new/page.html")
    assert (tmp_path / "new/page.html").exists()


def test_warnings_are_python_warnings_and_a_stall_raises_with_its_result():
    with pytest.warns(flitwise.RunWarning, match="`workload.tokens` is ignored"):
        flitwise.run({"workload.tokens": 1, "workload.count": 9})
    small = {"pod.fabric": "sue", "workload.count": 9, "pod.accelerators": 2}

    async def stuck(pe):
        await pe.wait_until(pe.alloc(1), "==", 1)

    with pytest.raises(flitwise.RunError, match=r"in `wait_until` at .*test_studies.py:\d+") as raised:
        flitwise.run_program(small, stuck)
    assert raised.value.result["results"] is None and raised.value.result["fabric"] == "sue"


def test_a_comparison_is_a_frame_and_so_are_its_ports():
    result = flitwise.compare({"workload.count": 100}, ["ualink", "sue"], equal_hardware=True)
    frame = result.to_frame()
    ports = result.telemetry()
    assert list(frame["fabric"]) == ["ualink", "sue"] and result["equal_hardware"]
    assert list(frame["latency_ns.p99"]) == [run["latency_ns"]["p99"] for run in result["runs"]]
    assert ports.groupby(["fabric", "device"])["bytes"].sum().min() > 8 * 100 * 256


def test_a_sweep_gives_the_commands_rows_and_shares_its_folder(command, tmp_path):
    arguments = ["--set", "workload.count=300", "--vary", "pod.fabric=sue,ualink", "--vary", "workload.load=0.25,0.5"]
    command("sweep", *arguments, "--out", tmp_path / "command")
    vary = {"pod.fabric": ["sue", "ualink"], "workload.load": numpy.array([0.25, 0.5])}
    flitwise.sweep({"workload.count": 300}, vary, tmp_path / "python")
    assert (tmp_path / "python/results.csv").read_text() == (tmp_path / "command/results.csv").read_text()
    assert "4 of 4 points are done" in command("sweep", *arguments, "--out", tmp_path / "python").stderr

    frame = flitwise.sweep({"workload.count": 300}, vary).to_frame().dropna(axis="columns", how="all")
    table = pandas.read_csv(tmp_path / "command/results.csv")
    assert frame.to_dict("records") == table.dropna(axis="columns", how="all").to_dict("records")


async def busy(pe):
    await pe.compute(10**11)


@pytest.mark.parametrize(
    "study",
    [
        lambda: flitwise.run(ENDLESS),
        lambda: flitwise.run(ENDLESS | {"fidelity": "flow", "workload.pattern": "uniform"}),
        lambda: flitwise.compare(ENDLESS, sensitivity=True),
        lambda: flitwise.sweep(ENDLESS, {"seed": range(100)}),
        lambda: flitwise.scorecard({"pod.accelerators": 256}),
        lambda: flitwise.run_program(ENDLESS, busy),
    ],
)
def test_another_thread_runs_meanwhile_and_its_ctrl_c_stops_the_study(study):
    """Each study would take hours. The timer needs the GIL, so it fires only if the study has released that."""
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        study()


def test_a_sweep_that_is_interrupted_keeps_no_partial_point(tmp_path):
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        flitwise.sweep(ENDLESS, {"seed": [1, 2]}, tmp_path)
    assert list((tmp_path / "points").iterdir()) == []


def test_no_output_replaces_an_input(tmp_path):
    matrix = tmp_path / "flows.cm"
    matrix.write_text("Nodes 2\nConnections 1\n0->1 start 0 size 9")
    scenario = tmp_path / "pod.toml"
    scenario.write_text("workload.path = 'flows.cm'")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for study in [
        lambda: flitwise.run(scenario, report=scenario),
        lambda: flitwise.run(scenario, timeline=matrix),
        lambda: flitwise.compare(scenario, report=matrix),
        lambda: flitwise.scorecard(scenario, report=scenario),
        lambda: flitwise.sweep({}, {"workload.path": [str(matrix)]}, out=tmp_path / "sweep", report=matrix),
    ]:
        with pytest.raises(flitwise.ScenarioError, match="would replace a file that this run reads"):
            study()
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
