"""Sweeps on a real Slurm, which `.ci/slurm` starts."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="run it under .ci/slurm")

SWEEP = ["--set", "workload.count=200", "--vary", "pod.fabric=sue,ualink", "--vary", "link.rate=400Gb/s,1600Gb/s"]


def test_slurm_gives_the_local_rows_and_runs_only_what_is_missing(command, tmp_path):
    command("sweep", *SWEEP, "--out", tmp_path / "local")
    folder = tmp_path / "it's $(touch a) `touch b`; touch c %j\n#SBATCH --partition=none"
    command("sweep", *SWEEP, "--out", folder, "--slurm", "--sbatch=--time=5", cwd=tmp_path)
    expected = (tmp_path / "local/results.csv").read_text()
    assert (folder / "results.csv").read_text() == expected
    assert not [path for name in "abc" for path in tmp_path.rglob(name)]
    assert (
        subprocess.run(["scontrol", "show", "jobs"], capture_output=True, text=True).stdout.count("ExitCode=0:0") >= 4
    )

    for path in [folder / "points/2.json", *folder.glob("slurm/*.log")]:
        path.unlink()
    assert "submitting 1 " in command("sweep", "--out", folder, "--slurm").stderr
    assert [path.name for path in folder.glob("slurm/*.log")] == ["2.log"]
    assert (folder / "results.csv").read_text() == expected


def test_the_array_can_be_made_smaller_and_throttled(command, tmp_path):
    command("sweep", *SWEEP, "--out", tmp_path, "--slurm", "--array-size", "2", "--array-throttle", "1")
    assert sorted(path.name for path in tmp_path.glob("slurm/*.log")) == ["0.log", "1.log"]
    assert len(list(tmp_path.glob("points/*.json"))) == 4
    jobs = subprocess.run(["scontrol", "show", "jobs"], capture_output=True, text=True).stdout
    assert "ArrayTaskThrottle=1" in jobs


def test_a_job_that_slurm_refuses_is_an_error(command, tmp_path):
    done = command("sweep", *SWEEP, "--out", tmp_path, "--slurm", "--sbatch=--partition=none", status=1)
    assert "invalid partition" in done.stderr and "4 of 4 points are missing" in done.stderr
