"""Opens the HTML reports in Chromium."""

import pytest

HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'{a}"
LOG = "".join(
    f"#  Rank {rank} Group 0 Pid {rank + 1} on node device {rank} [0x00] NVIDIA H100 80GB HBM3\n" for rank in range(8)
)
LOG += """# Collective test starting: all_reduce_perf
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
     1048576        262144     float     sum      -1    40.00   26.21   45.88      0    40.00   26.21   45.88      0
  1073741824     268435456     float     sum      -1  4000.00  268.44  469.76      0  4000.00  268.44  469.76      0
"""
SMALL_MODEL = """{"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 1024, "num_attention_heads": 8,
"num_key_value_heads": 8, "intermediate_size": 4096, "vocab_size": 1024, "tie_word_embeddings": false}"""


@pytest.fixture(scope="module")
def pages(command, examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for name, size in (f"{HOSTILE}.cm", 4096), ("other.cm", 8192):
        (folder / name).write_text(f"Nodes 2\nConnections 1\n0->1 start 0 size {size}\n")
    (folder / "all_reduce.log").write_text(LOG)
    (folder / f"{HOSTILE}.json").write_text(SMALL_MODEL)
    (folder / f"{HOSTILE}.toml").write_text("pod.preset = 'dgx-b200'")
    job = ["--set", f"workload.model={HOSTILE}.json", "--set", "workload.sequence=512"]
    training = [*job, "--set", "workload.batch=8"]
    decode = [*job, "--set", "workload.mode=decode", "--set", "workload.tensor_parallel=8"]
    one_pod = ["--accelerators", "8", "--max-tpot", "300us", "--runs", "1"]
    commands = {
        "job": ["run", *training, "--set", "workload.pipeline_parallel=2"],
        "batches": ["sweep", *decode, "--out", "batches", "--vary", "workload.batch=4096,1,16,256,1024"],
        "search": ["search", *training, "--runs", "2"],
        "least": ["search", *training, "--runs", "1", "--least", "pod.ports=1,4"],
        "systems": ["compare", *decode, *one_pod, "--systems", f"dgx-h100,{HOSTILE}.toml", "--sensitivity"],
        "run": ["run", examples / "loads-beside-copy.toml"],
        "flow": ["run", examples / "tp-decode.toml", "--set", "fidelity=flow"],
        "faults": ["compare", examples / "link-down.toml", "--set", "workload.count=6000"],
        "sensitivity": ["compare", "--set", "workload.count=50", "--sensitivity"],
        "scorecard": ["scorecard", "--set", "pod.accelerators=2", "--fabrics", "ualink,ethlink"],
        "validate": ["validate", "all_reduce.log"],
        "sweep": ["sweep", "--out", "sweep", "--vary", f"workload.path={HOSTILE}.cm,other.cm", "--vary", "seed=1,2,3"],
    }
    for name, arguments in commands.items():
        command(*arguments, "--report", f"{name}.html", cwd=folder)
    return folder


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize(
    ("name", "texts"),
    [
        (
            "run",
            ["200G takes", "Bottleneck", "Bytes on the wire", "Distribution", "The slowest 1% of loads", "Link use"],
        ),
        ("flow", ["Time of the mean rank"]),
        ("faults", ["Only EthLink", "Goodput over time", "link-down", "Settings that differ"]),
        ("sensitivity", ["On equal hardware", "would alter that order"]),
        ("scorecard", ["Recommendation", "P99 of 4 KiB against load", "Owner", "at least 20000 operations"]),
        ("validate", ["median error", "measured", "simulated"]),
        ("sweep", ["ranges from", HOSTILE]),
        ("job", [f"{HOSTILE} trains at", "MFU", "pipeline bubble", "optimiser", "A month with failures"]),
        ("batches", [f"{HOSTILE} decode step", "with a knee at", "time for each output token"]),
        ("search", ["the best layout found", "Where a step's time goes", "Too large for memory"]),
        ("least", ["the least pod.ports", "to keep", "Performance against cost"]),
        ("systems", [HOSTILE, "Performance against cost", "As the batch grows", "What was tried", "Sensitivity"]),
    ],
)
def test_a_page_draws_all_its_charts_offline_with_no_error_and_fits(browser, pages, name, texts, width):
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
    complaints = []
    requests = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((pages / f"{name}.html").as_uri())

    charts = page.locator(".chart").all()
    assert charts and all(chart.locator("svg path").count() > 1 for chart in charts)
    for chart in charts[:4]:
        chart.hover()
    for button in page.locator(".legend button").all()[:1]:
        button.click()
    shown = page.inner_text("body")
    assert [text for text in [*texts, "Assumptions", "Scenario"] if text not in shown] == []
    assert "NaN" not in shown and "undefined" not in shown and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (complaints, len(requests)) == ([], 1)
    page.close()
