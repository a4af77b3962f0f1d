"""Scenarios from files and dicts."""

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
    """What to simulate: a TOML file, or a dict with its keys, dotted or nested. It never changes.

    >>> slower = Scenario({"pod": {"fabric": "sue"}}) | {"link.rate": "400G"}
    """

    _own: _native.Scenario

    def __init__(self, source: Source = None) -> None:
        if isinstance(source, Scenario):
            self._own = source._own
        elif isinstance(source, Mapping):
            self._own = _native.Scenario(None).updated(list(_assignments(source)))
        else:
            self._own = _native.Scenario(source)

    @classmethod
    def parse(cls, text: str) -> Scenario:
        """From TOML text."""
        scenario = cls()
        scenario._own = _native.Scenario.parse(text)
        return scenario

    def __or__(self, keys: Mapping[str, Any]) -> Scenario:
        """With `keys` over its own, as `--set` gives them."""
        scenario = Scenario(self)
        scenario._own = self._own.updated(list(_assignments(keys)))
        return scenario


def _assignments(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{key}.")
        else:
            yield key, as_text(key, value)


def as_text(key: str, value: object) -> str:
    """As it would be written on the command line."""
    return str(os.fspath(value)) if isinstance(value, str | os.PathLike) else _toml(key, value)


def _toml(key: str, value: object) -> str:
    # NumPy's scalars and arrays can give Python's own.
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Real):
        return repr(value if isinstance(value, int) else float(value))
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key, name)} = {_toml(key, own)}" for name, own in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return "[" + ", ".join(_toml(key, own) for own in value) + "]"
    raise _native.ScenarioError(f"`{key}`: it cannot be {value!r}\nhelp: give text, a number, True, False or a list")
