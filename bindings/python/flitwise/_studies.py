"""The commands, as functions. Each releases the GIL while it simulates, and stops on Ctrl-C."""

from __future__ import annotations

import inspect
import os
import tempfile
import warnings
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from . import _native
from ._program import Pe
from ._result import Result, Rows, RunError, RunWarning
from ._scenario import Path, Scenario, Source, as_text


def run(
    scenario: Source = None, *, threads: int | None = None, report: Path | None = None, timeline: Path | None = None
) -> Result:
    """Simulates a scenario on the fabric that it names.

    >>> run({"workload.count": 10})["operations"]["completed"]
    80
    """
    files = _OutputFiles(scenario, report, timeline)
    result = files.write(Result(_native.run(files.scenario, threads, timeline is not None), _one_row))
    return _warn_or_raise(result, result["warnings"], result["problems"])


def compare(
    scenario: Source = None,
    fabrics: Iterable[str] = (),
    *,
    equal_hardware: bool = False,
    sensitivity: bool = False,
    threads: int | None = None,
    report: Path | None = None,
    timeline: Path | None = None,
) -> Result:
    """Simulates a scenario on each of `fabrics`: by default all the built-in ones, and the scenario's variants.

    >>> [row["fabric"] for row in compare({"workload.count": 10}, ["ualink", "sue"])["runs"]]
    ['ualink', 'sue']
    """
    files = _OutputFiles(scenario, report, timeline)
    outcome = _native.compare(
        files.scenario, _names(fabrics), equal_hardware, sensitivity, threads, timeline is not None
    )
    result = files.write(Result(outcome, lambda comparison: comparison["runs"]))
    run_warnings = [f"{run['fabric']}: {line}" for run in result["runs"] for line in run.get("warnings", [])]
    refusals = [f"{run['fabric']} refused the scenario: {run['error']}" for run in result["runs"] if "error" in run]
    return _warn_or_raise(result, run_warnings + refusals, result["problems"])


def compare_systems(
    scenario: Source,
    systems: Iterable[Path],
    *,
    accelerators: int | None = None,
    max_tpot: str | None = None,
    runs: int | None = None,
    sensitivity: bool = False,
    threads: int | None = None,
    report: Path | None = None,
) -> Result:
    """Runs one job on each of `systems`, with its best layout. A system is a preset's name or a scenario file's path.

    >>> job = {"workload": {"model": "llama3-8b", "layers": 2, "batch": 8}}
    >>> compare_systems(job, ["dgx-a100", "dgx-h100"], accelerators=8, runs=1)["ranking"]
    ['dgx-h100', 'dgx-a100']
    """
    files = _OutputFiles(scenario, report, None)
    names = _names(systems) if isinstance(systems, str) else [os.fspath(system) for system in systems]
    terms = _native.SearchTerms(accelerators, max_tpot, runs)
    outcome = _native.compare_systems(files.scenario, names, terms, sensitivity, threads)
    result = files.write(Result(outcome, _system_rows))
    refusals = [f"{row['name']} cannot run the workload: {row['error']}" for row in result["systems"] if row["error"]]
    return _warn_or_raise(result, result["warnings"] + refusals, result["problems"])


def search(
    scenario: Source,
    least: str | None = None,
    values: Iterable[Any] = (),
    *,
    keep: float | None = None,
    accelerators: int | None = None,
    max_tpot: str | None = None,
    runs: int | None = None,
    threads: int | None = None,
    report: Path | None = None,
) -> Result:
    """Finds the best layout of a transformer. Given the key `least`, it finds the least of `values` that keeps the
    share `keep` of the best performance, which is 0.95 by default.

    `Scenario(scenario) | result["settings"]` is the scenario of the answer.

    >>> search({"workload.count": 10}, "pod.ports", [1, 2], keep=0.5)["settings"]["pod.ports"]
    1
    """
    files = _OutputFiles(scenario, report, None)
    terms = _native.SearchTerms(accelerators, max_tpot, runs)
    listed = _values(least or "values", values)
    if least is not None:
        texts = [as_text(least, value) for value in listed]
        result = Result(_native.search_least(files.scenario, least, texts, keep, terms, threads), _value_rows)
    elif listed or keep is not None:
        raise _native.ScenarioError("`values` and `keep` apply only with `least`\nhelp: name a key, or leave them out")
    else:
        result = Result(_native.search(files.scenario, terms, threads), _layout_rows)
    return _warn_or_raise(files.write(result), result["warnings"], result["problems"])


def scorecard(
    scenario: Source = None, fabrics: Iterable[str] = (), *, threads: int | None = None, report: Path | None = None
) -> Result:
    """Puts each fabric through the same trials, and ranks them for each kind of work.

    >>> scorecard({"pod.ports": 2}, report="scorecard.html").to_frame()  # doctest: +SKIP
    """
    files = _OutputFiles(scenario, report, None)
    result = files.write(Result(_native.scorecard(files.scenario, _names(fabrics), threads), _scorecard_rows))
    return _warn_or_raise(result, result["warnings"], result["problems"])


def sweep(
    scenario: Source,
    vary: Mapping[str, Iterable[Any]],
    out: Path | None = None,
    *,
    threads: int | None = None,
    report: Path | None = None,
) -> Result:
    """Simulates every combination of the values in `vary`. Given a folder `out`, it runs only the missing points.

    A point that fails raises nothing: its row's `status` says so, and there is a warning.

    >>> [row["payload_bytes"] for row in sweep({"workload.count": 1}, {"workload.size": [8, 64]})["rows"]]
    [64, 512]
    """
    given = {key: _values(key, values) for key, values in vary.items()}
    texts = [(key, [as_text(key, value).strip() for value in values]) for key, values in given.items()]
    files = _OutputFiles(scenario, report, None, out)
    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as folder:
        result = Result(_native.sweep(files.scenario, texts, folder, threads), lambda results: results["rows"])
    # The rows have the values as text. The caller's own values replace those, since numbers are more useful in a plot.
    for (_, written), key, values in zip(texts, result["keys"], given.values(), strict=True):
        originals = dict(zip(written, values, strict=True))
        for row in result["rows"]:
            row[key] = originals[row[key]]
    return _warn_or_raise(files.write(result), result["warnings"] + result["problems"], [])


def run_program(
    scenario: Source,
    program: Callable[[Pe], Coroutine[Any, Any, Any]],
    *,
    report: Path | None = None,
    timeline: Path | None = None,
) -> Result:
    """Runs an `async` function on every accelerator. The result's `results` has each one's return value.

    The first exception that any of them raises ends the run, and is raised here.

    >>> async def count(pe):
    ...     total = pe.alloc(1).on(0)
    ...     await pe.atomic(total, "add", 1)
    ...     await pe.barrier()
    ...     return await pe.load(total)
    >>> run_program({"pod.accelerators": 2}, count)["results"]
    [2, 2]
    """
    files = _OutputFiles(scenario, report, timeline)

    def start(pe: _native.Pe) -> Coroutine[Any, Any, Any]:
        coroutine = program(Pe(pe))
        if not inspect.iscoroutine(coroutine):
            raise TypeError("a program is an `async def` function that takes a `Pe`")
        return coroutine

    outcome, results = _native.run_program(files.scenario, start, timeline is not None)
    result = files.write(Result(outcome, _one_row))
    result["results"] = results
    return _warn_or_raise(result, result["warnings"], result["problems"])


class _OutputFiles:
    """The output files of a study. They are checked before it starts, so that a bad path is reported at once."""

    def __init__(
        self, scenario: Source, report: Path | None, timeline: Path | None, sweep_folder: Path | None = None
    ) -> None:
        # The outputs are reserved in a copy of the scenario, whose study then refuses to read any of them.
        self.scenario = Scenario(scenario)._handle.updated([])
        self.report = None if report is None else _native.OutputFile(report, self.scenario, sweep_folder)
        self.timeline = None if timeline is None else _native.OutputFile(timeline, self.scenario, sweep_folder)

    def write(self, result: Result) -> Result:
        if self.report:
            self.report.write(result.to_html().encode())
        if self.timeline:
            self.timeline.write(result._outcome.timeline() or b"")
        return result


def _names(fabrics: Iterable[str]) -> list[str]:
    return fabrics.split(",") if isinstance(fabrics, str) else list(fabrics)


def _values(key: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise _native.ScenarioError(f"`{key}`: {values!r} is one value\nhelp: give a list of the values to try")
    return list(values)


def _one_row(result: Result) -> Rows:
    return [dict(result)]


def _system_rows(result: Result) -> Rows:
    return [{field: value for field, value in row.items() if field != "layouts"} for row in result["systems"]]


def _value_rows(result: Result) -> Rows:
    least = result["least"]
    columns = zip(least["values"], least["shares"], _system_rows(result), strict=True)
    return [{"value": value, "share": share, **row} for value, share, row in columns]


def _layout_rows(result: Result) -> Rows:
    return [trial for system in result["systems"] for trial in system["layouts"]["trials"]]


def _scorecard_rows(card: Result) -> Rows:
    return [
        {"section": section["title"], "table": table["title"], "row": row["label"].strip(), "unit": row["unit"]}
        | dict(zip(card["fabrics"], row["values"], strict=True))
        for section in card["sections"]
        for table in section["tables"]
        for row in table["rows"]
    ]


def _warn_or_raise(result: Result, messages: list[str], problems: list[str]) -> Result:
    """Issues each of `messages` as a warning, and then raises `RunError` if there are `problems`."""
    for warning in messages:
        warnings.warn(warning, RunWarning, stacklevel=3)
    if problems:
        error = RunError("\n".join(problems))
        error.result = result
        raise error
    return result
