"""Introspection of the settings' declarations, and the reference that is made from their help.

coercion.py walks these types while it reads a file. `markdown` writes the tables of
docs/configuration.md, and `explained` answers `spamd config --explain`.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import NODEFAULT, inspect

from spamd.config import values
from spamd.config.settings import Config
from spamd.config.values import Notation

KeyPath = tuple[str | int, ...]  # keys and list indexes, from the top of the file

# The reference's headings, with their top-level keys. Other keys go under "General".
_TITLES = {
    "General": [],
    "Model and thresholds": ["model", "thresholds", "domains"],
    "Senders": ["trusted_relays", "own_networks", "authserv_id", "allow_senders", "dns"],
    "Learning": ["learn", "users"],
    "Journal, held mail and recall": ["journal", "held", "digest", "recall"],
    "Outgoing mail": ["outgoing"],
    "Console": ["console"],
    "TLS and the next hop": ["tls", "next_hop"],
    "Limits": ["limits"],
}
_TITLE_OF = {section: title for title, sections in _TITLES.items() for section in sections}


class SettingType(NamedTuple):
    """The types allowed for one setting, with unions and annotations flattened."""

    types: tuple[inspect.Type, ...]
    metadata: dict[str, Any]  # from `about` and `written_as`

    @classmethod
    def of(cls, declared: inspect.Type) -> "SettingType":
        if isinstance(declared, inspect.Metadata):
            inner = cls.of(declared.type)
            return cls(inner.types, inner.metadata | (declared.extra or {}))
        if isinstance(declared, inspect.UnionType):
            options = [cls.of(option) for option in declared.types]
            return cls(
                tuple(kind for option in options for kind in option.types),
                {name: value for option in options for name, value in option.metadata.items()},
            )
        return cls((declared,), {})

    def allows(self, kind: type[inspect.Type]) -> bool:
        return any(isinstance(option, kind) for option in self.types)

    @property
    def notation(self) -> Notation | None:
        return self.metadata.get("notation")

    @property
    def section(self) -> inspect.StructType | None:
        return next((kind for kind in self.types if isinstance(kind, inspect.StructType)), None)

    @property
    def settings(self) -> dict[str, "SettingType"]:
        """The types of this section's settings, by name. Empty if this is no section."""
        fields = self.section.fields if self.section else ()
        return {field.encode_name: SettingType.of(field.type) for field in fields}

    @property
    def item(self) -> "SettingType | None":
        """The type of the items, if this is a list."""
        lists = (kind for kind in self.types if isinstance(kind, inspect.VarTupleType))
        return next((SettingType.of(kind.item_type) for kind in lists), None)

    @property
    def entry(self) -> "tuple[SettingType, SettingType] | None":
        """The types of the keys and values, if this is a map with keys of the operator's choice."""
        maps = (kind for kind in self.types if isinstance(kind, inspect.DictType))
        return next(((SettingType.of(kind.key_type), SettingType.of(kind.value_type)) for kind in maps), None)

    @property
    def choices(self) -> list[str]:
        literals = (kind for kind in self.types if isinstance(kind, inspect.LiteralType))
        return [str(value) for kind in literals for value in kind.values]


@functools.cache
def config_type() -> SettingType:
    return SettingType.of(inspect.type_info(Config))


class Setting(NamedTuple):
    name: str  # with its sections, as in "learn.grace"
    type: SettingType
    default: object


def settings_in(section: SettingType, prefix: str = "") -> Iterator[Setting]:
    """Yield every setting of a section and its subsections. A list of sections is one setting."""
    for field in section.section.fields if section.section else ():
        declared = SettingType.of(field.type)
        if declared.section:
            yield from settings_in(declared, f"{prefix}{field.encode_name}.")
        else:
            default = field.default_factory() if callable(field.default_factory) else field.default
            yield Setting(prefix + field.encode_name, declared, default)


def markdown() -> str:
    """Return the reference of all settings, as Markdown tables."""
    groups: dict[str, list[Setting]] = {title: [] for title in _TITLES}
    for setting in settings_in(config_type()):
        groups[_TITLE_OF.get(setting.name.partition(".")[0], "General")].append(setting)
    blocks = []
    for title, settings in groups.items():
        blocks += [f"### {title}", _table(settings)]
        for setting in settings:
            if entry := _keys_of_entries(setting):
                blocks += [f"Each entry of `{setting.name}` takes these keys:", _entry_table(entry)]
    return "\n\n".join(blocks) + "\n"


def explained(word: str) -> list[str]:
    """Return two lines of plain text on each setting whose name contains `word`."""
    lines = []
    for setting in settings_in(config_type()):
        entries = [key._replace(name=f"{setting.name}[].{key.name}") for key in _keys_of_entries(setting)]
        for found in (setting, *entries):
            if word.lower() in found.name:
                restart = "; a change needs a restart" if found.type.metadata["restart"] else ""
                default = f" (default: {_default(found)}{restart})" if found is setting else ""
                lines += [found.name + default, f"    {found.type.metadata['meaning']}."]
    return [line.replace("`", "") for line in lines]


def _keys_of_entries(setting: Setting) -> list[Setting]:
    return list(settings_in(setting.type.item)) if setting.type.item else []


def _table(settings: Iterable[Setting]) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for setting in settings:
        mark = "† " if setting.type.metadata["restart"] else ""
        rows.append(f"| `{setting.name}` | {_default(setting)} | {mark}{setting.type.metadata['meaning']} |")
    return "\n".join(rows)


def _entry_table(keys: Iterable[Setting]) -> str:
    rows = ["| Key | Meaning |", "|---|---|"]
    for key in keys:
        default = f". The default is {_default(key)}" if key.type.choices else ""
        rows.append(f"| `{key.name}` | {key.type.metadata['meaning']}{default} |")
    return "\n".join(rows)


def _default(setting: Setting) -> str:
    """Return the default as the reference shows it. Text in backticks is valid in the file."""
    if in_words := setting.type.metadata["default"]:
        return str(in_words)
    value = setting.default
    if value is None or value is NODEFAULT:
        return "`off`"
    if value in ((), {}):
        return "`none`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float) and setting.type.notation is Notation.DURATION:
        return f"`{values.duration_text(value)}`"
    if isinstance(value, int) and setting.type.notation is Notation.SIZE:
        return f"`{values.size_text(value)}`"
    return f"`{value}`"
