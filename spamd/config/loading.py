"""Finds and reads the YAML file. Every error names the file and line, and suggests a remedy."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from spamd.config.checks import KeyPath, problems
from spamd.config.settings import MAILDIR, Config
from spamd.errors import ConfigError

SYSTEM_FILE = Path("/etc/spamd/spamd.yaml")

_MAX_BYTES = 1024 * 1024
_PLAIN_TYPES = {
    "str": "text",
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "array": "a list",
    "object": "keys with values",
    "null": "nothing",
}


def locate(given: str | os.PathLike[str] | None = None) -> Path | None:
    if named := given or os.environ.get("SPAMD_CONFIG"):
        return Path(named).absolute()
    return SYSTEM_FILE if os.path.lexists(SYSTEM_FILE) else None


def load(given: str | os.PathLike[str] | None = None) -> Config:
    """From `given`, else $SPAMD_CONFIG, else /etc/spamd/spamd.yaml, else the defaults."""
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
    try:
        root = yaml.compose(data, yaml.SafeLoader)
        _check_keys(root, msgspec.inspect.type_info(Config), path)
        values = _without_blanks(yaml.safe_load(data) or {})
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        hint = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
        raise ConfigError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {error.problem}{hint}"
        ) from error
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: {error.reason}; save the file as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid YAML: {error}") from error
    try:
        config = _anchored(msgspec.convert(values, Config, strict=False), path.parent)
        finding = next(problems(config), None)
    except msgspec.ValidationError as error:
        finding = _in_plain_words(str(error))
    if finding:
        key, problem = finding
        name = ".".join(part for part in key if isinstance(part, str)) or "the file"
        raise ConfigError(f"{path}:{_line(root, key)}: {name}: {problem}")
    return config


def _check_keys(node: yaml.Node | None, expected: msgspec.inspect.Type, path: Path) -> None:
    if isinstance(node, yaml.SequenceNode) and isinstance(expected, msgspec.inspect.VarTupleType):
        for item in node.value:
            _check_keys(item, expected.item_type, path)
    if not (isinstance(node, yaml.MappingNode) and isinstance(expected, msgspec.inspect.StructType)):
        return
    known = {field.name: field.type for field in expected.fields}
    seen = set()
    for key, value in node.value:
        name, where = str(key.value), f"{path}:{key.start_mark.line + 1}"
        if name in seen:
            raise ConfigError(f"{where}: {name!r} is given twice; merge the two")
        if name not in known and name != "<<":
            raise ConfigError(f"{where}: unknown key {name!r}; {_suggest(name, list(known))}")
        seen.add(name)
        _check_keys(value, known.get(name, expected), path)


def _suggest(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def _without_blanks(values: Any, depth: int = 2) -> Any:
    """A key with nothing after it, such as a section that is commented out, takes its default."""
    if not depth or not isinstance(values, dict):
        return values
    return {key: _without_blanks(value, depth - 1) for key, value in values.items() if value is not None}


def _in_plain_words(message: str) -> tuple[KeyPath, str]:
    problem, _, where = message.partition(" - at ")
    key = tuple(int(part) if part.isdigit() else part for part in re.findall(r"\w+", where.partition("$")[2]))
    if invalid := re.match(r"Invalid enum value '?(.*?)'?$", problem):
        expected: Any = msgspec.inspect.type_info(Config)
        for name in key:
            expected = next(field.type for field in expected.fields if field.name == name)
        return key, f"unknown value {invalid[1]!r}; {_suggest(invalid[1], list(expected.values))}"
    problem = re.sub(
        r"`([\w |]+)`",
        lambda types: " or ".join(_PLAIN_TYPES.get(name, name) for name in types[1].split(" | ")),
        problem,
    )
    hint = "; a threshold is a probability, such as 0.9" if key[:1] == ("thresholds",) else ""
    return key, problem[0].lower() + problem[1:] + hint


def _line(node: yaml.Node | None, key: KeyPath) -> int:
    line = 0
    for part in key:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            matches = [(name.start_mark.line, value) for name, value in node.value if name.value == part]
            line, node = matches[0] if matches else (node.start_mark.line, None)
    return line + 1


def _anchored(config: Config, folder: Path) -> Config:
    """Relative paths start at the file's folder. Names that compare without case are lowered."""

    def absolute(path: str) -> str:
        return os.path.normpath(folder / os.path.expanduser(path))

    def paths(section: Any, *names: str) -> Any:
        return replace(
            section, **{name: absolute(path) for name in names if (path := getattr(section, name))}
        )

    if config.deliver and config.deliver.startswith(MAILDIR):
        config = replace(
            config, deliver=MAILDIR + absolute(config.deliver.removeprefix(MAILDIR).strip() or "Maildir")
        )
    sources = [
        paths(source, "ham", "spam", "maildir", "mbox", "password_file", "ca_file")
        for source in config.learn.sources
    ]
    if "://" not in config.store:
        config = replace(config, store=absolute(config.store))
    return replace(
        config,
        state=config.state and absolute(config.state),
        authserv_id=config.authserv_id and config.authserv_id.lower(),
        allow_senders=tuple(sender.lower().removeprefix("@") for sender in config.allow_senders),
        users=replace(
            config.users,
            aliases={alias.lower(): user.lower() for alias, user in config.users.aliases.items()},
        ),
        headers=replace(config.headers, prefix=config.headers.prefix.rstrip("-")),
        learn=replace(config.learn, sources=tuple(sources)),
        tls=paths(config.tls, "certificate", "key"),
        next_hop=paths(config.next_hop, "ca_file", "password_file"),
    )
