"""Objects with the fields of the command's JSON, which show as its report."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Iterator, KeysView
from typing import Any


def _wrap(value: Any) -> Any:
    if isinstance(value, dict):
        return Fields(value)
    return [_wrap(item) for item in value] if isinstance(value, list) else value


class Fields:
    """A JSON object. Each field is an attribute, and an item too."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    @property
    def json(self) -> dict[str, Any]:
        """The fields as plain dictionaries and lists."""
        return self._fields

    def __getitem__(self, name: str) -> Any:
        return _wrap(self.json[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.json)

    def keys(self) -> KeysView[str]:
        return self.json.keys()

    def __getattr__(self, name: str) -> Any:
        # pickle, copy and IPython ask for private names, even before `__init__` has run.
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self.json:
            raise AttributeError(f"no field {name!r}; there are {list(self.json)}")
        return self[name]

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self.json]

    def __repr__(self) -> str:
        return repr(self.json)


def as_html(text: str) -> str:
    return f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'


class Result(Fields):
    """What a task found. It has the fields of `--json`, and prints as the report."""

    def __init__(self, report: tuple[str, str]) -> None:
        super().__init__(json.loads(report[0]))
        self._text = report[1]

    @property
    def verdict(self) -> str:
        """Such as "verified", "different" or "clean"."""
        return str(self.__getattr__("verdict"))

    def __bool__(self) -> bool:
        """Refuses, so that `assert trace.check()` cannot pass whatever was found."""
        raise TypeError("a result is neither true nor false; compare its verdict")

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return as_html(self._text)
