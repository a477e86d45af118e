"""Changes the thresholds in a YAML file, and leaves every other character as it was."""

from pathlib import Path

import yaml

from spamd.config.loading import parse
from spamd.errors import ConfigError


def with_thresholds(data: bytes, path: Path, values: dict[str, float]) -> bytes:
    encoding = yaml.reader.Reader(data).encoding or "utf-8"
    text = data.decode(encoding)
    for name, value in values.items():
        text = _set(text, name, f"{value:.12f}".rstrip("0"))
    edited = text.encode(encoding)
    thresholds = parse(edited, path).thresholds
    if any(abs(getattr(thresholds, name) - value) > 1e-11 for name, value in values.items()):
        raise ConfigError(f"{path}: cannot edit the thresholds in this layout; set them by hand")
    return edited


def _set(text: str, name: str, value: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    root = yaml.compose(text, yaml.SafeLoader)
    section = _entry(root, "thresholds")
    if section is None:
        if isinstance(root, yaml.MappingNode) and root.flow_style:
            return _insert(text, root.start_mark.index + 1, f"thresholds: {{{name}: {value}}}, ")
        indent = " " * root.start_mark.column if isinstance(root, yaml.MappingNode) else ""
        gap = newline if text and not text.endswith("\n") else ""
        return f"{text}{gap}{indent}thresholds:{newline}{indent}  {name}: {value}{newline}"
    if not isinstance(section, yaml.MappingNode):
        return _replace(text, section, f"{{{name}: {value}}}")
    if existing := _entry(section, name):
        return _replace(text, existing, value)
    if section.flow_style:
        return _insert(text, section.start_mark.index + 1, f"{name}: {value}" + ", " * bool(section.value))
    return _insert(
        text, section.start_mark.index, f"{name}: {value}{newline}" + " " * section.start_mark.column
    )


def _entry(mapping: yaml.Node | None, name: str) -> yaml.Node | None:
    pairs = mapping.value if isinstance(mapping, yaml.MappingNode) else []
    return next((value for key, value in pairs if key.value == name), None)


def _insert(text: str, at: int, addition: str) -> str:
    return text[:at] + addition + text[at:]


def _replace(text: str, node: yaml.Node, value: str) -> str:
    start, end = node.start_mark.index, node.end_mark.index
    return text[:start] + " " * (start == end) + value + text[end:]
