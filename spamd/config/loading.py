"""Finds and reads the YAML file. A fault raises ConfigError with the file, the line and a remedy."""

import os
from itertools import chain
from pathlib import Path

import yaml
from msgspec.structs import replace

from spamd.config import coercion
from spamd.config.coercion import NO_BREAK_SPACE, RETYPE_SPACES, SettingError
from spamd.config.scalars import Loader
from spamd.config.schema import KeyPath
from spamd.config.settings import Config
from spamd.config.validation import problems
from spamd.errors import ConfigError

SYSTEM_FILE = Path("/etc/spamd/spamd.yaml")

_MAX_BYTES = 1024 * 1024
_MAX_VALUES = 500_000
_NULL_TAG = "tag:yaml.org,2002:null"


def locate(given: str | os.PathLike[str] | None = None) -> Path | None:
    """Return the path of the configuration file, or None if the defaults apply."""
    if named := given or os.environ.get("SPAMD_CONFIG"):
        return Path(named).absolute()
    return SYSTEM_FILE if os.path.lexists(SYSTEM_FILE) else None


def load(given: str | os.PathLike[str] | None = None) -> Config:
    """Load the file `given`, else $SPAMD_CONFIG, else /etc/spamd/spamd.yaml, else the defaults."""
    path = locate(given)
    if path is None:
        return Config()
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path}: larger than 1 MiB, so it is not a configuration file")
    return parse(data, path)


def parse(data: bytes, path: Path) -> Config:
    """Return the validated Config in `data`. Relative paths start at the folder of `path`."""
    root, written = _read_yaml(data, path)
    try:
        _refuse_repeated_keys(root, ())
        config = coercion.coerce(written, path.parent)
        if _spells_out_null(root, ("recall", "doveadm")):
            config = replace(config, recall=replace(config.recall, doveadm=None))
        for key, problem in problems(config):
            raise SettingError(key, problem)
        return config
    except SettingError as error:
        raise ConfigError(f"{path}:{error.line or _line_of_key(root, error.key)}: {error}") from None


def _read_yaml(data: bytes, path: Path) -> tuple[yaml.Node | None, object]:
    """Return the document's nodes, which have line numbers, and its values."""
    try:
        root = yaml.compose(data, Loader)
        _refuse_expansion(root)
        return root, yaml.load(data, Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{path}:{line}: not valid YAML: {error.problem}{_yaml_remedy(error, data)}"
        ) from error
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: {error.reason}; save the file as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid YAML: {error}") from error
    except (LookupError, AttributeError, TypeError, OverflowError) as error:  # PyYAML checks no tagged value
        raise ConfigError(f"{path}: not valid YAML: a value does not fit its tag, such as !!bool") from error


def _refuse_expansion(root: yaml.Node | None) -> None:
    """Raise ValueError if aliases of aliases make a small file endless, or nearly so."""
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            count += len(node.value)
            waiting += chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        if count > _MAX_VALUES:
            raise ValueError(f"with its aliases written out, it has more than {_MAX_VALUES} values")


def _yaml_remedy(error: yaml.MarkedYAMLError, data: bytes) -> str:
    problem = f"{error.context} {error.problem}"
    if "\\t" in problem:
        return "; indent with spaces, not tabs"
    if "'`'" in problem:
        return "; leave out the backticks that were copied with it"
    if "alias" in problem or "cannot start any token" in problem:
        return "; put a value that starts with *, @ or % in quotes"
    if "found ':'" in problem:
        return "; put an address that starts with a colon in quotes"
    if NO_BREAK_SPACE.encode() in data:
        return f"; {RETYPE_SPACES}"
    return "; check the indentation, and that a space follows each key's colon"


def _refuse_repeated_keys(node: yaml.Node | None, key: KeyPath) -> None:
    """Raise SettingError for a duplicate key, of which PyYAML would silently keep the last."""
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _refuse_repeated_keys(item, (*key, index))
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for name, value in node.value:
            if name.value in seen:
                raise SettingError(
                    key, f"{name.value!r} is given twice; merge the two", named=False, line=_line_of(name)
                )
            seen.add(name.value)
            _refuse_repeated_keys(value, (*key, name.value))


def _spells_out_null(root: yaml.Node | None, key: KeyPath) -> bool:
    """Tell `null`, which reads as off, from a key with nothing after it, which takes its default."""
    node = root
    for part in key:
        entries = node.value if isinstance(node, yaml.MappingNode) else []
        node = next((value for name, value in entries if name.value == part), None)
    return node is not None and node.tag == _NULL_TAG and bool(node.value)


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _line_of_key(node: yaml.Node | None, key: KeyPath) -> int:
    """Return the line of the key, or of the nearest enclosing section that the file has."""
    line = 1
    for part in key:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[min(part, len(node.value) - 1)]  # an item may have been split into several
            line = _line_of(node)
        elif isinstance(node, yaml.MappingNode) and isinstance(part, str):
            entries = {name.value.lower(): (_line_of(name), value) for name, value in node.value}
            line, node = entries.get(part.lower(), (line, None))
    return line
