"""The manual's commands and examples run, its links lead somewhere, and it names every flag and field.

Long commands are shortened by a key or two. With FLITWISE_UNABRIDGED=1 and a release build, they run as written.
"""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import flitwise
import flitwise.verify
import jsonschema
import pytest
import tomllib

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)
PROGRAM = Path(os.environ.get("FLITWISE", ROOT / "target/debug/flitwise"))

SHORTER = {
    "^search.*(--accelerators|llama3-8b)": "--runs 1 --set workload.layers=4 --set workload.batch=16",
    "^(search|compare).*pod-size|--systems.*workload.model": (
        "--runs 1 --accelerators 8 --set workload.layers=4 --set accelerator.memory=24GiB"
    ),
    "moe-64|decode.toml": "--set workload.tokens=1",
    "llama3-405b|llama.toml": "--set pod.accelerators=128 --set workload.batch=1 --set workload.layers=16",
    "prefill.toml": "--set workload.layers=1 --set workload.dense_layers=0",
    "tp-decode": "--set workload.layers=1",
    "^scorecard( --report|$)": "--set pod.accelerators=2 --set pod.ports=1 --set link.rate=100G --fabrics ualink",
    "^scorecard examples": "--set pod.accelerators=2 --set pod.ports=1 --set link.rate=100G",
    "^litmus": "--runs 1",
    "mine.toml(?!.*path)|uniform-load|noisy|variants.toml --fabrics sue,p|link-down": "--set workload.count=200",
    "read-latency|fence.toml|count=1000000": "--set workload.count=5",
    "loads-beside-copy": "--set mix.loads.count=5 --set mix.bulk.size=16KiB",
    "accelerators=72": "--set pod.accelerators=8",
}

HEADING = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
LOG = (
    "# Collective test starting: {}_perf\n"
    "#  Rank  1 Group  0 Pid 7 on host device  1 [0x1b] NVIDIA H100 80GB HBM3\n"
    + HEADING
    + "  1024 {} -1 8.0 0.13 {} 0 8.0 0.13 {} 0\n"
)
SIMAI_TOPOLOGY = "3 2 1 0 2 H100\n2\n0 2 2880Gbps 0.000025ms 0\n1 2 2880Gbps 0.000025ms 0\n"
HTSIM_TOPOLOGY = (
    "Nodes 4\nTiers 2\nPodsize 4\n"
    "Tier 0\nDownlink_speed_Gbps 100\nRadix_Down 2\nRadix_Up 2\nDownlink_Latency_ns 500\n"
    "Tier 1\nDownlink_speed_Gbps 100\nRadix_Down 2\nDownlink_Latency_ns 500\n"
)
# A Chakra trace with one node, which is an all-reduce of 4096 B.
CHAKRA = b"\x21\x18\x07\x52\x0d\x0a\x09comm_type\x48\x00\x52\x0e\x0a\x09comm_size\x48\x80\x20"


def path_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def with_indented_commands(page):
    """Returns a page's text, with its `sh` blocks indented. Rustdoc would take an indented block for Rust."""
    return re.sub(r"(?ms)^```sh\n(.*?)^```", lambda block: textwrap.indent(block[1], "    "), page.read_text())


def commands(page):
    """Returns the commands of a page, without the program's name. A line with `[` is a synopsis, and is left out."""
    return re.findall(r"^    (?:flitwise|cargo run --release --) ([^[|\n]+)$", with_indented_commands(page), re.M)


@pytest.fixture
def folder(tmp_path):
    """Makes a working folder with stand-ins for the files that a reader brings."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "traces").mkdir()
    for rank in range(2):
        (tmp_path / f"traces/llama.{rank}.et").write_bytes(CHAKRA)
    for name, call, busbw in ("all_reduce", "256 float sum", 0.13), ("all_gather", "128 float none", 0.06):
        (tmp_path / f"{name}.log").write_text(LOG.format(name, call, busbw, busbw))
    hosts = "".join(f"#  Rank {rank} Group 0 Pid 7 on host{rank} device 0 [0x1b] NVIDIA H100\n" for rank in range(4))
    row = "1073741824 268435456 float sum -1 33554.4 32.00 48.00 0 33554.4 32.00 48.00 0\n"
    (tmp_path / "four-hosts.log").write_text("# Collective test starting: all_reduce_perf\n" + hosts + HEADING + row)
    (tmp_path / "network.yml").write_text("topology: [Switch]\nnpus_count: [2]\nbandwidth: [50]\nlatency: [500]")
    (tmp_path / "Spectrum-X_4096g_8gps_400Gbps_H100").write_text(SIMAI_TOPOLOGY)
    (tmp_path / "fat_tree_1024.topo").write_text(HTSIM_TOPOLOGY)
    (tmp_path / "permutation.cm").write_text("Nodes 4\nConnections 1\n0->2 start 0 size 4096")
    (tmp_path / "system.json").write_text('{"all-reduce-implementation": ["ring"]}')
    (tmp_path / "pod.toml").write_text("workload.count = 10")
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=path_of)
def test_the_commands_run(page, folder, command):
    partner = flitwise.verify.Partner("ualink-dl" if page.name == "verification.md" else "ualink-tl", 1)
    flits = [partner.tick().data for _ in range(5)]
    ordered = [flit[::-1] if len(flit) > 64 else flit for flit in flits]
    (folder / "flits.hex").write_text("".join(flit.hex() + "\n" for flit in ordered))
    source = with_indented_commands(page)
    lines = re.findall(r"^    (sed .*|(?:flitwise|cargo run --release --) [^[|\n]+)$", source, re.M)
    for line in lines:
        text, _, comment = re.sub("^(flitwise|cargo run --release --) ", "", line).partition("#")
        if text.startswith("sed"):
            subprocess.run(text, shell=True, check=True, cwd=folder)
        elif "--slurm" not in text:  # test_slurm.py runs those.
            text, _, output = text.partition(">")
            if not output and not os.environ.get("FLITWISE_UNABRIDGED"):
                text += " " + next((more for pattern, more in SHORTER.items() if re.search(pattern, text)), "")
            done = command(*shlex.split(text), cwd=folder, status=3 if "exits with 3" in comment else 0)
            assert done.stdout, line
            if output:
                (folder / output.strip()).write_text(done.stdout)


def test_the_programs_run(tmp_path):
    for source in (ROOT / "examples").glob("*.rs"):
        done = subprocess.run([PROGRAM.parent / "examples" / source.stem], capture_output=True, text=True)
        assert done.returncode == (3 if source.stem == "deadlock" else 0), done.stderr
    for module in flitwise, flitwise._scenario, flitwise._studies, flitwise.verify:
        failed, tried = doctest.testmod(module)
        assert tried and not failed
    script = "".join(blocks(ROOT / "docs/guides/python.md", "python"))
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    subprocess.run([sys.executable, ROOT / "examples/load_curves.py", tmp_path / "curves.png", "1000"], check=True)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_scenarios_fit_the_schema_and_mistakes_do_not(command, tmp_path):
    schema = json.loads(command("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    files = [*ROOT.glob("examples/*.toml"), *ROOT.glob("presets/**/*.toml"), ROOT / "tests/format-1/scenario.toml"]
    for text in (path.read_text() for path in files):
        validator.validate(tomllib.loads(text))
    for text in (block for page in PAGES for block in blocks(page, "toml")):
        validator.validate(tomllib.loads(text))
        (tmp_path / "block.toml").write_text(text)
        command("show", tmp_path / "block.toml", *(["--set", "pod.ports=4"] if "[[fault]]" in text else []))
    for fabric in flitwise.fabrics():
        shown = command("show", "--json", "--set", f"pod.fabric={fabric}", "--set", "pod.preset=dgx-h100")
        validator.validate(json.loads(shown.stdout)["scenario"])

    mistakes = [
        "link.rat = '800G'",
        "link.rate = 800",
        "link.rate = '100gb/s'",
        "link.fec = 'pcie'",
        "mix.a.op = 'load'",
        "variant.a.sue.header = 'lite'",
        "variant.a = { base = 'sue', seed = 1 }",
        "vendor.a.link.rate = '400G'",
        "fault = [{ kind = 'fire' }]",
    ]
    for text in mistakes:
        (tmp_path / "wrong.toml").write_text(text)
        command("show", tmp_path / "wrong.toml", status=2)
        assert not validator.is_valid(tomllib.loads(text)), text


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{path_of(page)}: {path}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{path_of(page)}: {path}#{anchor}"


def test_the_manual_has_every_flag_and_no_other(command):
    names = set(re.findall(r"^  (\w+)  ", command("--help").stdout, re.M)) - {"help"}
    flags = {name: set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", command(name, "-h").stdout, re.M)) for name in names}
    assert len(names) > 15 and all(f"flitwise {name}" in MANUAL for name in names)
    assert set().union(*flags.values()) - set(re.findall(r"--[\w-]+", MANUAL)) <= {"--help"}
    for name, rest in re.findall(r"^    flitwise (\w+)([^#\n]*)", MANUAL, re.M):
        assert set(re.findall(r"(?<![=\w-])--[\w-]+", rest)) <= flags[name], rest


def test_the_manual_has_every_field(command, folder):
    def fields(value):
        """Returns all the field names, except in objects that are keyed by the user's names or a scenario's keys."""
        if isinstance(value, list):
            return set().union(*map(fields, value))
        if not isinstance(value, dict):
            return set()
        skipped = ("scenario", "bases", "communication", "features")
        return set(value).union(*(fields(inner) for name, inner in value.items() if name not in skipped))

    (folder / "flits.hex").write_text("00" * 64)
    small_job = "--set workload.model=llama3-8b --set workload.layers=2 --set workload.batch=2 --runs 1"
    studies = [
        f"compare {ROOT}/tests/format-1/scenario.toml",
        "compare --set workload.count=2 --set pod.accelerators=2 --sensitivity --fabrics ualink,sue",
        "run --set workload.path=traces/llama",
        "run --set workload.kind=transformer --set workload.layers=1 --set fidelity=flow",
        f"run {ROOT}/examples/cluster.toml",
        f"compare {small_job} --systems dgx-h100,dgx-b200 --accelerators 2 --sensitivity",
        f"search {small_job} --least accelerator.memory=40GiB,80GiB",
        "collective -e 16",
        "validate all_reduce.log",
        "litmus --fabrics nvlink --runs 1",
        "explain",
        "show",
        "check --layer ualink-tl flits.hex",
    ]
    found = fields([json.loads(command(*study.split(), "--json", cwd=folder).stdout) for study in studies])
    named = set(re.findall(r"\w+", " ".join(re.findall("`([^`\n]+)`", MANUAL))))
    assert len(found) > 150 and sorted(name for name in found - named if name.isidentifier()) == []
