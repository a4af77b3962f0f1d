"""The C library, DPI-C and cocotb. They need cc, valgrind, Verilator and libflitwise.a (`FLITWISE_LIBRARY`)."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

ROOT = Path(__file__).parents[2]
INCLUDE = ROOT / "bindings/c/include"
LIBRARY = os.environ.get("FLITWISE_LIBRARY", str(ROOT / "target/quick/libflitwise.a"))
VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--error-exitcode=9"]


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    return done.returncode, done.stdout


def compiled(source, folder):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I", INCLUDE]
    assert run("cc", *flags, ROOT / source, LIBRARY, "-lm", "-o", folder / "program") == (0, "")
    return folder / "program"


def test_the_c_example_recovers_from_an_error_and_is_clean_under_valgrind(tmp_path):
    program = compiled("examples/link.c", tmp_path)
    for layer, broken in ("ualink-tl", []), ("ualink-dl", ["dl.crc"]), ("sue", ["ethernet.fcs"]):
        status, output = run(*VALGRIND, program, layer)
        assert status == 0 and "read: hello, accelerator 2\n" in output, output
        assert re.findall("broken: (.*)", output) == broken


def test_every_c_function_takes_bad_arguments_and_is_clean_under_valgrind(tmp_path):
    assert run(*VALGRIND, compiled("bindings/c/tests/boundary.c", tmp_path)) == (0, "")


def test_the_systemverilog_package_has_the_constants_and_the_arguments_of_the_header():
    header, package = (re.sub("//.*", "", (INCLUDE / name).read_text()) for name in ("flitwise.h", "flitwise_pkg.sv"))
    constants = dict(re.findall(r"#define (FLITWISE_\w+) (-?\d+)", header))
    assert dict(re.findall(r"(FLITWISE_\w+) = (-?\d+)", package)) == constants | {"FLITWISE_CAPACITY": "8192"}

    def arguments(pattern, text):
        return {
            name: len(listed.split(","))
            for name, listed in re.findall(pattern + r"(flitwise_\w+)\((.*?)\)", text, re.S)
        }

    assert arguments(r'"DPI-C" function \w+ ', package) == arguments("", header)


@pytest.mark.parametrize("bench", [["run-dpi"], [sys.executable, "test_dl_tx.py"]], ids=["dpi", "cocotb"])
def test_the_transmitter_passes_and_each_planted_bug_is_named(bench, tmp_path):
    environment = os.environ | {"CARGO_TARGET_DIR": str(tmp_path), "FLITWISE_LIBRARY": LIBRARY}
    # cocotb's runner would take the example for a test of pytest's.
    del environment["PYTEST_CURRENT_TEST"]

    def simulate(*defines):
        return run(*bench[:-1], ROOT / "examples/verilator" / bench[-1], *defines, env=environment)

    status, output = simulate()
    assert status == 0 and "no violation" in output and re.search("PASSED|PASS=1", output), output
    assert re.search(r"nop-flit \(\d", output) or "PASS=1" in output, output
    for bug, clue in ("CRC", "dl.crc"), ("CARRY", "link message"):
        status, output = simulate(f"-DBUG_{bug}")
        assert status != 0 and clue in output, output


def test_frames_cross_a_narrow_bus_in_cocotb(tmp_path):
    runner = get_runner("verilator")
    runner.build(
        sources=[Path(__file__).parent / "pipe.sv"], hdl_toplevel="pipe", build_dir=tmp_path, timescale=("1ns", "1ps")
    )
    assert get_results(runner.test(test_module="pipe_bench", hdl_toplevel="pipe", seed=1)) == (4, 0)
