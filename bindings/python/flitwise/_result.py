"""The result of a study, and the errors and warnings that it can raise."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _native

if TYPE_CHECKING:
    import pandas

Rows: TypeAlias = list[dict[str, Any]]


class Result(dict[str, Any]):
    """The object that the command prints with `--json`. It prints as the command's table.

    A copy or a pickle of it is a plain dict.
    """

    def __init__(self, outcome: _native.Outcome, rows: Callable[[Result], Rows]) -> None:
        super().__init__(json.loads(outcome.json()))
        self._outcome = outcome
        self._rows = rows

    def __str__(self) -> str:
        return self._outcome.text()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def to_frame(self) -> pandas.DataFrame:
        """Returns a table with a row for each run, point or figure.

        Nested fields have dotted names, such as `latency_ns.p99`.
        """
        return _frame(self._rows(self))

    def to_html(self) -> str:
        """Returns the page that `--report` writes."""
        return self._outcome.html()

    def telemetry(self) -> pandas.DataFrame:
        """Returns the port counters of a run or a comparison, with a row for each virtual channel that was used."""
        runs = json.loads(self._outcome.telemetry() or "{}").get("runs", [])
        if not any(run["ports"] for run in runs):
            raise ValueError("only a run or a comparison at `flit` or `wire` has port counters")
        rows: Rows = []
        for run in runs:
            for port in run["ports"]:
                channels = port.pop("vcs")
                rows.extend({"fabric": run["fabric"], **port, **channel} for channel in channels)
        return _frame(rows)


def _frame(rows: Rows) -> pandas.DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("a frame needs pandas: pip install pandas") from error
    return pandas.json_normalize(rows)


class RunError(RuntimeError):
    """A run stalled or failed a check, for which the command would exit with 3. `result` has its figures."""

    result: dict[str, Any]


class RunWarning(UserWarning):
    """A message that the command would print as a warning."""
