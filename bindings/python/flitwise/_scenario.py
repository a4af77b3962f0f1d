"""Builds scenarios from files and dicts."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from . import _native

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = "Scenario | Mapping[str, Any] | Path | None"


class Scenario:
    """What to simulate, from a TOML file or from a dict of dotted or nested keys. A scenario is immutable.

    >>> slower = Scenario({"pod": {"fabric": "sue"}}) | {"link.rate": "400G"}
    """

    _handle: _native.Scenario

    def __init__(self, source: Source = None) -> None:
        if isinstance(source, Scenario):
            self._handle = source._handle
        elif isinstance(source, Mapping):
            self._handle = _native.Scenario(None).updated(list(_assignments(source)))
        else:
            self._handle = _native.Scenario(source)

    @classmethod
    def parse(cls, text: str) -> Scenario:
        """Reads a scenario from TOML text."""
        scenario = cls()
        scenario._handle = _native.Scenario.parse(text)
        return scenario

    def __or__(self, keys: Mapping[str, Any]) -> Scenario:
        """Returns a copy in which `keys` are set, as `--set` sets them."""
        scenario = Scenario(self)
        scenario._handle = self._handle.updated(list(_assignments(keys)))
        return scenario


def _assignments(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{key}.")
        else:
            yield key, as_text(key, value)


def as_text(key: str, value: object) -> str:
    """Writes a value as it would be written on the command line."""
    return str(os.fspath(value)) if isinstance(value, str | os.PathLike) else _toml(key, value)


def _toml(key: str, value: object) -> str:
    # NumPy's scalars and arrays convert themselves to plain Python values.
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Real):
        return repr(value if isinstance(value, int) else float(value))
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key, name)} = {_toml(key, item)}" for name, item in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return "[" + ", ".join(_toml(key, item) for item in value) + "]"
    raise _native.ScenarioError(f"`{key}`: it cannot be {value!r}\nhelp: give text, a number, True, False or a list")
