"""Paths as the file gives them: relative, or with ~ or $VARIABLES."""

import glob
import os
import re
from pathlib import Path

from spamd.config.settings import state_home

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")


def absolute(path: str, folder: Path) -> str:
    """Raises ValueError for a variable that is not set."""
    if "\0" in path:
        raise ValueError("a path cannot hold a NUL character")
    literal = os.path.normpath(folder / os.path.expanduser(path))
    if not _VARIABLE.search(path) or _exists(literal):  # a name may really hold a dollar sign
        return literal
    return os.path.normpath(folder / os.path.expanduser(_VARIABLE.sub(_value, path)))


def _exists(pattern: str) -> bool:
    return os.path.lexists(pattern) or next(glob.iglob(pattern), None) is not None


def _value(variable: re.Match[str]) -> str:
    name = variable[1] or variable[2]
    if name == "XDG_STATE_HOME":  # it has a default, and is seldom set
        return str(state_home())
    if not os.environ.get(name):
        raise ValueError(f"the variable ${name} is not set; set it, or write the path out")
    return os.environ[name]
