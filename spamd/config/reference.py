"""The reference of settings, from the help text that each carries."""

from collections.abc import Iterable

from msgspec import NODEFAULT

from spamd.config import schema, units
from spamd.config.schema import Setting
from spamd.config.values import Form

# By the first part of a setting's name. Those that no title claims are general.
_TITLES = {
    "General": [],
    "Model and thresholds": ["model", "thresholds", "domains"],
    "Senders": ["trusted_relays", "own_networks", "authserv_id", "allow_senders", "dns"],
    "Learning": ["learn", "users"],
    "Journal, held mail and recall": ["journal", "held", "recall"],
    "Console": ["console"],
    "TLS and the next hop": ["tls", "next_hop"],
    "Limits": ["limits"],
}
_TITLE_OF = {section: title for title, sections in _TITLES.items() for section in sections}


def markdown() -> str:
    groups: dict[str, list[Setting]] = {title: [] for title in _TITLES}
    for setting in schema.settings_in(schema.whole_file()):
        groups[_TITLE_OF.get(setting.name.partition(".")[0], "General")].append(setting)
    blocks = []
    for title, settings in groups.items():
        blocks += [f"### {title}", _table(settings)]
        for setting in settings:
            if entry := _keys_of_entries(setting):
                blocks += [f"Each entry of `{setting.name}` takes these keys:", _entry_table(entry)]
    return "\n\n".join(blocks) + "\n"


def explained(word: str) -> list[str]:
    """For a terminal: two lines on each setting whose name holds `word`."""
    lines = []
    for setting in schema.settings_in(schema.whole_file()):
        entries = [key._replace(name=f"{setting.name}[].{key.name}") for key in _keys_of_entries(setting)]
        for found in (setting, *entries):
            if word.lower() in found.name:
                restart = "; a change needs a restart" if found.shape.notes["restart"] else ""
                default = f" (default: {_default(found)}{restart})" if found is setting else ""
                lines += [found.name + default, f"    {found.shape.notes['meaning']}."]
    return [line.replace("`", "") for line in lines]


def _keys_of_entries(setting: Setting) -> list[Setting]:
    return list(schema.settings_in(setting.shape.item)) if setting.shape.item else []


def _table(settings: Iterable[Setting]) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for setting in settings:
        mark = "† " if setting.shape.notes["restart"] else ""
        rows.append(f"| `{setting.name}` | {_default(setting)} | {mark}{setting.shape.notes['meaning']} |")
    return "\n".join(rows)


def _entry_table(keys: Iterable[Setting]) -> str:
    rows = ["| Key | Meaning |", "|---|---|"]
    for key in keys:
        default = f". The default is {_default(key)}" if key.shape.choices else ""
        rows.append(f"| `{key.name}` | {key.shape.notes['meaning']}{default} |")
    return "\n".join(rows)


def _default(setting: Setting) -> str:
    """In backticks, it can be written in the file just so."""
    if in_words := setting.shape.notes["default"]:
        return str(in_words)
    value = setting.default
    if value is None or value is NODEFAULT:
        return "`off`"
    if value in ((), {}):
        return "`none`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float) and setting.shape.form is Form.DURATION:
        return f"`{units.duration_text(value)}`"
    if isinstance(value, int) and setting.shape.form is Form.SIZE:
        return f"`{units.size_text(value)}`"
    return f"`{value}`"
