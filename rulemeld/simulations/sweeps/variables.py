"""`${NAME}` in a sweep file: a variable of the environment, or else the file's own default."""

import os
import re
from collections.abc import Mapping
from typing import Any

from rulemeld.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Variables:
    """`used` holds the value that each of the file's own variables turned out to have."""

    def __init__(self, defaults: Mapping[str, str]) -> None:
        self._defaults = defaults
        self.used: dict[str, str] = {}

    def expand(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        if isinstance(value, str):
            return _VARIABLE.sub(lambda found: self._look_up(found[1], within), value)
        return value

    def _look_up(self, name: str, within: tuple[str, ...]) -> str:
        if not (value := os.environ.get(name)):
            if name not in self._defaults or name in within:
                raise InputError(f"${{{name}}} has no value. Set it in the environment.")
            value = self.expand(self._defaults[name], (*within, name))
        if name in self._defaults:
            self.used[name] = value
        return value
