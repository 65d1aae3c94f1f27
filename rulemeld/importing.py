"""Import what a user names as `package.module:function`.

Importing runs code. Pass only names that come from this machine's user: a flag, an argument or a
settings file of theirs, and never a stored run, an invitation or a message.
"""

import os
import re
import sys
from functools import partial, reduce
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import FunctionType
from typing import Any

from rulemeld.errors import InputError, suggest

# Flower's processes run in folders of their own, and learn the user's from this variable.
WORKING_FOLDER = "RULEMELD_WORKING_FOLDER"

_DOTTED = r"(?!\d)\w+(\.(?!\d)\w+)*"


def is_reference(name: str) -> bool:
    """Whether a name has the form `package.module:function`."""
    return bool(re.fullmatch(f"{_DOTTED}:{_DOTTED}", name))


def working_folder() -> Path:
    """Return the folder in which the user gave the command that started this process."""
    return Path(os.environ.get(WORKING_FOLDER) or Path.cwd())


def import_reference(reference: str) -> Any:
    """Return what a reference names. The working folder is searched first, as by `python -m`."""
    module_name, _, path = reference.partition(":")
    if (folder := str(working_folder())) not in sys.path:
        sys.path.insert(0, folder)
    invalidate_caches()  # The file may be newer than this process.
    try:
        module = import_module(module_name)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise InputError(
                f"{reference}: there is no module {missing!r} in {folder} or on Python's path. "
                "Name it as `import` would, without .py, or set PYTHONPATH."
            ) from None
        raise failure(f"Importing {module_name}", error) from error
    try:
        return reduce(getattr, path.split("."), module)
    except AttributeError:
        known = [name for name, value in vars(module).items() if callable(value)]
        raise InputError(f"{module_name} has no {path!r}. {suggest(path, known)}") from None


def instance_of(given: Any, name: str) -> Any:
    """Call a class or a function without arguments. Any other object stands for itself."""
    if not isinstance(given, type | FunctionType | partial):
        return given
    try:
        return given()
    except Exception as error:
        raise failure(f"Calling {name}", error, "It must need no arguments.") from error


def failure(action: str, error: Exception, advice: str = "") -> InputError:
    """Return one message for an exception in a user's code. `action` begins the sentence."""
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    return InputError(f"{action} failed with {type(error).__name__}: {reason}. {advice}".rstrip())
