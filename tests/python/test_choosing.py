"""Searches and comparisons of systems through the Python package."""

import json

import flitwise
import pytest

JOB = {"workload.model": "llama3-8b", "workload.layers": 2, "workload.batch": 8, "pod.accelerators": 4}
FLAGS = [part for key, value in JOB.items() for part in ("--set", f"{key}={value}")]


def test_a_search_gives_what_the_command_gives_and_its_settings_repeat_the_run(command):
    best = flitwise.search(JOB, runs=3)
    assert best == json.loads(command("search", *FLAGS, "--runs", "3", "--json").stdout)
    assert flitwise.run(flitwise.Scenario(JOB) | best["settings"])["job"] == best["run"]["job"]
    assert best.to_frame()["job.step_ns"].min() == pytest.approx(best["run"]["job"]["step_ns"], rel=0.005)


def test_the_least_value_has_a_row_for_each_value():
    ring = {"cluster.pods": 2, "workload.algorithm": "ring", "workload.size": "1GiB"}
    found = flitwise.search(ring, "cluster.nic_rate", ["20G", "10G", "40G"], keep=0.4)
    assert found["settings"]["cluster.nic_rate"] == "20G"
    assert list(found.to_frame()["share"]) == pytest.approx([0.25, 0.5, 1], rel=0.03)


def test_systems_are_presets_or_paths(command, tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text("pod.preset = 'dgx-a100'")
    page = tmp_path / "systems.html"
    result = flitwise.compare_systems(JOB, [file, "dgx-h100"], runs=1, sensitivity=True, report=page)
    flags = ["--systems", f"{file},dgx-h100", "--runs", "1", "--sensitivity", "--json"]
    assert result == json.loads(command("compare", *FLAGS, *flags).stdout)
    assert list(result.to_frame()["name"]) == ["mine", "dgx-h100"] and "<html" in page.read_text()


def test_bad_questions_are_refused():
    for study, message in [
        (lambda: flitwise.search(JOB, keep=0.9), "only with `least`"),
        (lambda: flitwise.search(JOB, "link.rate", "400G"), "is one value"),
        (lambda: flitwise.search(JOB, max_tpot="50"), "give a time"),
        (lambda: flitwise.compare_systems(JOB, []), "no system"),
    ]:
        with pytest.raises(flitwise.ScenarioError, match=message):
            study()
