"""Reads captures with tshark's dissectors, and with flitwise.lua, which shares no code with `flitwise decode`."""

import json
import subprocess
from collections import Counter

import pytest

CHECKS = ["ip.check_checksum:TRUE", "udp.check_checksum:TRUE", "eth.check_fcs:TRUE"]
GOOD = "1"


@pytest.fixture
def capture(command, tmp_path):
    """Runs three accelerators. Returns the transactions that `decode` finds, and a function that reads fields."""
    file = tmp_path / "link.pcapng"
    script = tmp_path / "flitwise.lua"
    script.write_text(command("dissector").stdout)

    def run(settings):
        keys = ["pod.accelerators=3", "workload.count=60", *settings.split()]
        command("run", "--capture", file, *(word for key in keys for word in ("--set", key)))
        decoded = map(json.loads, command("decode", "--json", file).stdout.splitlines())
        return [transaction for line in decoded for transaction in line["transactions"]], fields

    def fields(*names, with_lua=True):
        options = [word for check in CHECKS for word in ("-o", check)]
        options += [word for name in names for word in ("-e", name)]
        options += ["-X", f"lua_script:{script}"] if with_lua else []
        done = subprocess.run(["tshark", "-n", "-r", file, "-T", "fields", *options], capture_output=True, text=True)
        assert done.returncode == 0 and "Lua" not in done.stderr, done.stderr
        columns = zip(*(line.split("\t") for line in done.stdout.splitlines()), strict=True)
        # Wireshark counts a packet's comment as expert information.
        columns = [[value for cell in column if cell for value in cell.split(",")] for column in columns]
        return [[value for value in column if not value.startswith("ps=")] for column in columns]

    return run


def addresses(transactions):
    return Counter(int(transaction["address"], 16) for transaction in transactions if "address" in transaction)


@pytest.mark.parametrize(
    ("settings", "checksums"),
    [
        ("pod.fabric=sue sue.header=ipv4", ["ip", "udp"]),
        ("pod.fabric=sue sue.header=ipv6", ["udp"]),
        ("pod.fabric=sue sue.header=afh2", []),
        ("pod.fabric=eth-x eth-x.header=ip", ["ip"]),
    ],
)
def test_wiresharks_own_dissectors_accept_our_frames(capture, settings, checksums):
    names = [f"{protocol}.checksum.status" for protocol in checksums] + ["eth.fcs.status"]
    *statuses, malformed = capture(f"{settings} workload.size=203")[1](*names, "_ws.malformed", with_lua=False)
    assert [set(values) for values in statuses] == len(names) * [{GOOD}] and not malformed


def test_wireshark_reads_our_pause_frames(capture):
    incast = "workload.pattern=incast workload.count=3000 workload.op=read switch.buffer=128KiB"
    fields = capture(f"pod.fabric=sue ethernet.flow_control=pfc {incast}")[1]
    opcodes, fcs, complaints = fields("macc.opcode", "eth.fcs.status", "_ws.expert.message", with_lua=False)
    assert set(opcodes) == {"0x0101"} and set(fcs) == {GOOD}
    # Only our own dissector knows the ordered sets.
    assert all("DLT" in complaint for complaint in complaints)


@pytest.mark.parametrize(
    "settings",
    [
        "workload.op=write workload.size=200",
        "workload.op=read ualink.read_response=single-beat",
        "workload.op=atomic workload.size=8",
        "workload.op=write ualink.security=tags",
        "workload.op=write workload.count=1500 link.ber=1.5e-3",
    ],
)
def test_the_dissector_finds_the_requests_of_ualink_that_decode_does(capture, settings):
    transactions, fields = capture(settings)
    found, commands, crcs, complaints = fields(
        "ualink_tl.addr", "ualink_tl.command", "ualink_dl.crc_status", "_ws.expert.message"
    )
    assert Counter(int(address, 16) for address in found) == addresses(transactions) and len(found) >= 120
    assert {name.split("-")[0] for name in commands} == {settings.split()[0].split("=")[1]}
    assert set(crcs) == {"good"} and not complaints


@pytest.mark.parametrize("header", ["ipv4", "ipv6", "afh1", "afh2", "afh2-compressed", "lite", "esun"])
def test_the_dissector_finds_the_commands_of_sue_that_decode_does(capture, header):
    transactions, fields = capture(f"pod.fabric=sue sue.header={header} workload.size=300")
    names = "sue.header", "sue.addr", "sue.data", "sue.r_crc_status", "ue_ctlos.kind", "_ws.expert.message"
    headers, found, data, crcs, sets, complaints = fields(*names)
    assert Counter(int(address, 16) for address in found) == addresses(transactions) and len(found) >= 120
    assert data == [transaction["data"] for transaction in transactions if transaction["data"]]
    assert set(headers) == {header} and set(crcs) == (set() if header == "lite" else {"good"}) and not complaints
    assert "CF_Update" in sets and "unknown" not in sets


def test_the_dissector_reads_the_esun_header_before_and_after_a_switch(capture):
    fields = capture("pod.fabric=sue sue.header=esun")[1]
    ttls, classes, labels = fields("sue.ttl", "sue.class", "sue.flow_label")
    assert set(ttls) == {"8", "7"} and {"0", "1"} <= set(classes) <= {"0", "1", "4"} and set(labels) == {"0"}
