"""Changes thresholds in the YAML file, and leaves every other character as it was.

Where that cannot be done safely, the file is untouched and the error carries the lines to paste.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from msgspec.structs import replace

from spamd.config.endpoints import domain_key
from spamd.config.loading import parse
from spamd.config.settings import Config, Domain
from spamd.errors import ConfigError

Changes = Mapping[str, float | None]  # by a threshold's name; None turns it off

_INDENT = "  "


class ReadOnlyConfig(ConfigError):  # noqa: N818
    """The change is valid, but a person has to make it."""

    def __init__(self, cause: str, lines: str) -> None:
        super().__init__(f"{cause}; set this by hand: {_on_one_line(lines)}")
        self.cause, self.lines = cause, lines


def save_thresholds(path: Path, values: Changes, domain: str | None = None) -> None:
    """Raises ConfigError for thresholds out of order, and ReadOnlyConfig if the file cannot take them."""
    try:
        edited = with_thresholds(path.read_bytes(), path, values, domain)
        _replace_file(path.resolve(), edited)
    except OSError as error:
        cause = f"{path} cannot be changed ({error.strerror})"
        raise ReadOnlyConfig(cause, lines_to_paste(values, domain)) from error


def lines_to_paste(values: Changes, domain: str | None = None) -> str:
    sections = _sections(domain)
    lines = [f"{_INDENT * depth}{_quoted(name)}:" for depth, name in enumerate(sections)]
    lines += [f"{_INDENT * len(sections)}{name}: {_written(value)}" for name, value in values.items()]
    return "\n".join(lines) + "\n"


def with_thresholds(data: bytes, path: Path, values: Changes, domain: str | None = None) -> bytes:
    intended = _changed(parse(data, path), values, domain)
    encoding = yaml.reader.Reader(data).encoding or "utf-8"
    text = data.decode(encoding)
    # An anchor that two domains share, or a merge key, can make an edit mean more than was asked.
    with contextlib.suppress(yaml.YAMLError):
        for name, value in values.items():
            text = _set(text, [*_sections(domain), name], _written(value))
        yaml.safe_load(text)
        if parse(text.encode(encoding), path) == intended:
            return text.encode(encoding)
    raise ReadOnlyConfig(f"{path}: cannot edit the thresholds in this layout", lines_to_paste(values, domain))


def _sections(domain: str | None) -> list[str]:
    return ["domains", domain_key(domain), "thresholds"] if domain else ["thresholds"]


def _written(value: float | None) -> str:
    return "off" if value is None else f"{value:.12f}".rstrip("0")


def _quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[\w.-]+", name) and yaml.safe_load(name) == name
    return name if is_plain else json.dumps(name)


def _on_one_line(lines: str) -> str:
    flow = yaml.safe_dump(yaml.load(lines, yaml.BaseLoader), default_flow_style=True, width=1000)
    return flow.strip()[1:-1].replace("'", "")


def _changed(config: Config, values: Changes, domain: str | None) -> Config:
    as_saved = {name: None if value is None else float(_written(value)) for name, value in values.items()}
    if not domain:
        return replace(config, thresholds=replace(config.thresholds, **as_saved))
    settings = config.domains.get(domain_key(domain), Domain())
    settings = replace(settings, thresholds=replace(settings.thresholds, **as_saved))
    return replace(config, domains=config.domains | {domain_key(domain): settings})


def _set(text: str, keys: Sequence[str], value: str) -> str:
    """Follows `keys` as far as the file has them, and writes the rest there."""
    node = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(node, yaml.MappingNode):
        return _append(text, _block(keys, value), column=0)
    root = node
    while keys and isinstance(node, yaml.MappingNode):
        inner = _entry(node, keys[0])
        if inner is None:
            return _add_to(text, node, keys, value, is_root=node is root)
        node, keys = inner, keys[1:]
    return _overwrite(text, node, _flow(keys, value))


def _entry(mapping: yaml.MappingNode, name: str) -> yaml.Node | None:
    return next((value for key, value in mapping.value if domain_key(key.value.lstrip("@")) == name), None)


def _flow(keys: Sequence[str], value: str) -> str:
    for key in reversed(keys):
        value = f"{{{_quoted(key)}: {value}}}"
    return value


def _block(keys: Sequence[str], value: str) -> list[str]:
    lines = [f"{_INDENT * depth}{_quoted(key)}:" for depth, key in enumerate(keys)]
    return [*lines[:-1], f"{lines[-1]} {value}"]


def _add_to(text: str, mapping: yaml.MappingNode, keys: Sequence[str], value: str, *, is_root: bool) -> str:
    if mapping.flow_style:
        after_brace = text.index("{", mapping.start_mark.index) + 1
        separator = ", " if mapping.value else ""
        return _insert(text, after_brace, _flow(keys, value)[1:-1] + separator)
    first_key = mapping.value[0][0].start_mark
    if is_root and not re.search(r"(?m)^\.\.\.", text):  # nothing may follow the end of the document
        return _append(text, _block(keys, value), first_key.column)
    line_break = _newline(text) + " " * first_key.column
    return _insert(text, first_key.index, "".join(line + line_break for line in _block(keys, value)))


def _append(text: str, lines: Sequence[str], column: int) -> str:
    newline = _newline(text)
    if text.removeprefix("\ufeff") and not text.endswith("\n"):
        text += newline
    return text + "".join(" " * column + line + newline for line in lines)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _insert(text: str, at: int, addition: str) -> str:
    return text[:at] + addition + text[at:]


def _overwrite(text: str, node: yaml.Node, value: str) -> str:
    start, end = node.start_mark.index, node.end_mark.index
    gap = " " if start == end else ""  # a blank value starts right after its colon
    return text[:start] + gap + value + text[end:]


def _replace_file(path: Path, data: bytes) -> None:
    """All at once, so that a reload never sees half of it, and with the same owner and mode."""
    with path.open("r+b") as original:  # a rename alone would go past a read-only mode
        status = os.fstat(original.fileno())
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fchown(descriptor, status.st_uid, status.st_gid)
            os.fsync(descriptor)
        shutil.copymode(path, name)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)
