"""An executable model of the scale-up fabrics that join accelerators into one machine, and of clusters.

>>> import flitwise
>>> run = flitwise.run({"pod.fabric": "sue", "workload": {"op": "read", "size": "64B", "count": 1}})
>>> run["latency_ns"]["max"] < 2000
True
"""

from ._native import Fault, ScenarioError, fabrics
from ._program import Array, Pe, Pending, Pointer
from ._result import Result, RunError, RunWarning
from ._scenario import Scenario
from ._studies import compare, compare_systems, run, run_program, scorecard, search, sweep

__all__ = [
    "Array",
    "Fault",
    "Pe",
    "Pending",
    "Pointer",
    "Result",
    "RunError",
    "RunWarning",
    "Scenario",
    "ScenarioError",
    "compare",
    "compare_systems",
    "fabrics",
    "run",
    "run_program",
    "scorecard",
    "search",
    "sweep",
]
