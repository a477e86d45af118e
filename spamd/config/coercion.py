"""Turns values as people write them (3d, 50MB, off, one item for a list) into a typed Config.

Paths become absolute, with ~ and $VARIABLES expanded. The first unknown key or unclear value raises
SettingError, with a hint at what was meant.
"""

import contextlib
import difflib
import glob
import math
import os
import re
from collections.abc import Iterator
from email.utils import getaddresses, parseaddr
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from spamd.config import schema, values
from spamd.config.dns_lists import DnsList
from spamd.config.scalars import Unquoted
from spamd.config.schema import KeyPath, SettingType
from spamd.config.settings import (
    LOOPBACK,
    MAILDIR,
    Config,
    Console,
    DomainThresholds,
    LoginLimits,
    MailLogin,
    OutgoingSettings,
    Source,
    state_home,
)
from spamd.config.values import Notation
from spamd.networks import ascii_domain, without_list_keys

_NULL_TURNS_OFF = (DomainThresholds, LoginLimits, OutgoingSettings)
_WORDS_FOR_OFF = {"off", "none", "null", "never", "no", "false", "disabled"}
_WORDS_FOR_ON = {"on", "yes", "true", "enabled"}
_CURLY_QUOTES = "“”„‘’"
_WORDS_FOR_LOOPBACK = {"loopback", "localhost"}
_BOUNDS = ("gt", "ge", "lt", "le", "min_length", "pattern")
_DOMAIN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_SEPARATOR = re.compile(r"[,;]")
_BEFORE_NEXT_URL = re.compile(r"[,;\s]+(?=[a-z+]+://)")
_OCTAL = re.compile(r"0[0-7]+")
_CLOCK = re.compile(r"(\d{1,9}):(\d\d)")
_TYPE_NAMES = {
    "str": "text",
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "array": "a list",
    "object": "keys with values",
    "null": "nothing",
}
# A section may be written as the value of this key alone.
_MAIN_KEY: dict[type, str] = {Console: "address", DnsList: "zone", MailLogin: "imap"}
_SCALARS: dict[type[inspect.Type], type] = {
    inspect.StrType: str,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.BoolType: bool,
}

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
RETYPE_SPACES = "the file has no-break spaces, as text copied from a web page does; type plain ones"

_BLOCK = "senders are blocked with 'spamd block SENDER', not in this file"
_ALLOW = "use allow_senders, or 'spamd allow SENDER'"
_SPAM = "use thresholds.spam, a probability such as 0.9"

# Parts of other filters' key names. For these, the closest spelling of ours would be a bad hint.
_FOREIGN_KEY_HINTS = {
    "block": _BLOCK,
    "black": _BLOCK,
    "deny": _BLOCK,
    "disallow": _BLOCK,
    "reject_sender": _BLOCK,
    "whitelist": _ALLOW,
    "welcomelist": _ALLOW,
    "allowlist": _ALLOW,
    "required_": _SPAM,
    "add_header": _SPAM,
    "quarantine": "use thresholds.hold",
    "trusted_networks": "use trusted_relays",
    "internal_networks": "use trusted_relays",
    "mynetworks": "use own_networks",
    "local_addrs": "use own_networks for users' machines, and trusted_relays for MX hosts and relays",
    "msa_networks": "use own_networks",
}


class SettingError(Exception):
    """A problem with one key. With `named`, the message starts with the key's name."""

    def __init__(self, key: KeyPath, problem: str, *, named: bool = True, line: int | None = None) -> None:
        name = ".".join(part for part in key if isinstance(part, str)) or "the file"
        super().__init__(without_list_keys(f"{name}: {problem}" if named else problem, "KEY."))
        self.key, self.line = key, line


def coerce(written: object, folder: Path) -> Config:
    """Return the Config for a parsed YAML document. Relative paths start at `folder`."""
    config: Config = _Coercer(folder).value(written, schema.config_type(), ())
    only_sorts = config.deliver is None and any(source.sort for source in config.learn.sources)
    if only_sorts and isinstance(written, dict) and written.get("listen") is None:
        config = replace(config, listen=())
    return replace(config, headers=replace(config.headers, prefix=config.headers.prefix.rstrip("-")))


class _Coercer:
    """Walks the document and the declared types together."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def value(self, written: Any, expected: SettingType, key: KeyPath) -> Any:
        if _is_switch(written, False, _WORDS_FOR_OFF):
            with contextlib.suppress(LookupError):
                return _off_value(expected, key)
        if expected.section:
            return self._section(written, expected, expected.section, key)
        if expected.entry:
            return self._map(written, *expected.entry, key)
        if key == ("listen",) and isinstance(written, str) and _BEFORE_NEXT_URL.search(written):
            written = _BEFORE_NEXT_URL.split(written)
        if expected.item and (isinstance(written, list) or not expected.allows(inspect.StrType)):
            return self._list(written, expected.item, key)
        return self._scalar(written, expected, key)

    def _section(self, written: Any, expected: SettingType, section: inspect.StructType, key: KeyPath) -> Any:
        if _is_switch(written, True, _WORDS_FOR_ON) and expected.allows(inspect.NoneType):
            written = {}
        if isinstance(written, str) and section.cls in _MAIN_KEY:
            written = {_MAIN_KEY[section.cls]: written}
        if not isinstance(written, dict):
            raise SettingError(key, f"expected keys with values{_hint_for_section(written, expected)}")
        settings, fields = expected.settings, {}
        for name, value in written.items():
            if name not in settings:
                remedy = _hint_for_key(str(name), list(settings))
                raise SettingError((*key, str(name)), f"unknown key {name!r}; {remedy}", named=False)
            if section.cls is Source and isinstance(value, str):
                # Skip the words for off: a user or a folder may be called "none".
                fields[name] = self._scalar(value, settings[name], (*key, name))
            elif value is not None:  # a key without a value keeps its default
                fields[name] = self.value(value, settings[name], (*key, name))
            elif section.cls in _NULL_TURNS_OFF and settings[name].allows(inspect.NoneType):
                fields[name] = None  # `spamd config` prints a setting that is off as null
        for field in section.fields:
            if field.required and fields.get(field.encode_name) is None:
                raise SettingError(key, f"needs the key {field.encode_name!r}")
        attributes = {field.encode_name: field.name for field in section.fields}  # a key may be a keyword
        return section.cls(**{attributes[name]: value for name, value in fields.items()})

    def _map(self, written: Any, names: SettingType, values: SettingType, key: KeyPath) -> dict[str, Any]:
        if not isinstance(written, dict):
            raise SettingError(key, "expected keys with values")
        entries = {}
        for written_name, value in written.items():
            place = (*key, str(written_name))
            name = self._scalar(written_name, names, place)
            if name in entries and values.section:
                raise SettingError(place, f"{name!r} is given twice; merge the two", named=False)
            entries[name] = self.value({} if value is None and values.section else value, values, place)
        return entries

    def _list(self, written: Any, item: SettingType, key: KeyPath) -> tuple[Any, ...]:
        items = written if isinstance(written, list) else [written]
        if key[0] in ("allow_clients", "trusted_relays", "own_networks"):
            items = [network for text in items for network in _networks(text)]
        elif item.notation in (Notation.SENDER, Notation.DOMAIN) or key == ("dns", "lists"):
            items = [name for text in items for name in _names(text)]
        elif item.notation is Notation.FOLDER:
            _refuse_joined_folders(written, key)
        return tuple(self.value(value, item, (*key, index)) for index, value in enumerate(items))

    def _scalar(self, written: Any, expected: SettingType, key: KeyPath) -> Any:
        try:
            if isinstance(written, str) and written:
                is_numeric = expected.allows(inspect.IntType) or expected.allows(inspect.FloatType)
                _refuse_curly_quotes(written)
                written = (
                    _number(written, expected)
                    if is_numeric
                    else self._parse_text(str(written), expected, key)
                )
            return _convert(written, expected)
        except msgspec.ValidationError as error:
            raise SettingError(key, _in_plain_words(error, expected)) from None
        except ValueError as error:
            raise SettingError(key, str(error)) from None

    def _parse_text(self, text: str, expected: SettingType, key: KeyPath) -> Any:
        match expected.notation:
            case Notation.PATH:
                return _absolute_path(text, self._folder)
            case Notation.LOWER_CASE if _SEPARATOR.search(text):
                raise ValueError(f"{text!r} is a list, and only one name can stand here")
            case Notation.LOWER_CASE:
                return text.lower().replace("*@", "@")
            case Notation.DOMAIN:
                return _domain(text.removeprefix("@"))
            case Notation.SENDER:
                return _sender(text)
        if key == ("store",) and "://" not in text:
            return _absolute_path(text, self._folder)
        if key == ("deliver",) and text.startswith(MAILDIR):
            return MAILDIR + _absolute_path(text.removeprefix(MAILDIR).strip() or "Maildir", self._folder)
        return text.lower() if expected.choices else text


def _is_switch(written: Any, switch: bool, words: set[str]) -> bool:
    """Tell whether the value is `switch` or a word for it. YAML parses a bare on or off as a bool."""
    return written is switch or (isinstance(written, str) and written.lower() in words)


def _off_value(expected: SettingType, key: KeyPath) -> Any:
    """Return the value that turns this setting off. Raises LookupError if it has none."""
    if expected.allows(inspect.NoneType):
        return None
    if expected.allows(inspect.BoolType):
        return False
    if expected.item:
        return ()
    if expected.entry:
        return {}
    if key == ("users", "delimiter"):
        return ""
    raise LookupError(key)


def _convert(value: Any, expected: SettingType) -> Any:
    """Convert a scalar to the declared type, and check the declared bounds."""
    if value in expected.choices:
        return value
    if expected.choices:
        raise ValueError(f"unknown value {value!r}; {_suggest_closest(str(value), expected.choices)}")
    if value is False and not expected.allows(inspect.BoolType):
        raise ValueError("cannot be off")
    declared = next(kind for kind in expected.types if type(kind) in _SCALARS)
    bounds = {name: getattr(declared, name, None) for name in _BOUNDS}
    return msgspec.convert(value, Annotated[_SCALARS[type(declared)], msgspec.Meta(**bounds)], strict=False)


def _refuse_curly_quotes(text: str) -> None:
    if text[0] in _CURLY_QUOTES and text[-1] in _CURLY_QUOTES:
        raise ValueError(f"{text} is in curly quotes, which YAML takes as part of it; type plain ones")


def _number(written: str, expected: SettingType) -> float | str:
    """Return the value of a numeric setting, or else text that `_convert` parses or refuses."""
    text = str(written)
    by_yaml = written.number if isinstance(written, Unquoted) else None
    if by_yaml is not None and _OCTAL.fullmatch(text) and by_yaml != int(text):
        raise values.ambiguous(text, str(int(text)), f"{by_yaml} in octal", (str(int(text)), str(by_yaml)))
    values.check_separators(text, _largest(expected))
    # YAML has spellings of its own, such as 86_400, 0x10000 and 1:30:00.
    has_yaml_spelling = by_yaml is not None and not text.isdecimal()
    match expected.notation:
        case Notation.DURATION if clock := _CLOCK.fullmatch(text):
            large, small = map(int, clock.groups())
            spellings = f"{large}h {small}m", f"{large}min {small}s"
            raise values.ambiguous(text, "hours and minutes", "minutes and seconds", spellings)
        case Notation.DURATION if not has_yaml_spelling:
            return values.parse_duration(text, expected.metadata["scale"])
        case Notation.SIZE if not has_yaml_spelling:
            return values.parse_size(text)
        case Notation.PROBABILITY if percent := re.fullmatch(r"(\d+(?:\.\d+)?)\s?%", text):
            return float(f"{percent[1]}e-2")
    return text if by_yaml is None else by_yaml


def _largest(expected: SettingType) -> float:
    """Return the most that a number written with a thousands separator could mean in this setting."""
    if expected.allows(inspect.FloatType) and expected.notation is not Notation.DURATION:
        return 0  # nobody counts a probability or a smoothing in thousands
    return min(getattr(kind, "le", None) or math.inf for kind in expected.types)


def _names(written: Any) -> list[Any]:
    """Split addresses or domains that stand on one line."""
    if not isinstance(written, str):
        return [written]
    text = written.replace(";", ",")
    names = (
        [address for _, address in getaddresses([text])] if "<" in text else text.replace(",", " ").split()
    )
    return [name for name in names if name] or [written]


def _refuse_joined_folders(written: Any, key: KeyPath) -> None:
    """A folder's name may have a comma. That is clear only where it stands in quotes, in a list."""
    in_doubt = (
        [name for name in written if isinstance(name, Unquoted)] if isinstance(written, list) else [written]
    )
    for name in in_doubt:
        if isinstance(name, str) and _SEPARATOR.search(name):
            several = ", ".join(piece.strip() for piece in _SEPARATOR.split(name) if piece.strip())
            spellings = f"[{several}]", f'["{name}"]'
            raise SettingError(key, str(values.ambiguous(name, "several folders", "one", spellings)))


def _networks(written: Any) -> list[Any]:
    """Split a list of networks, also one in the syntax of Postfix: "127.0.0.0/8, [::1]/128"."""
    if not isinstance(written, str):
        return [written]
    words = _SEPARATOR.sub(" ", re.sub(r"[\[\]]", "", written)).split() or [written]
    return [network for word in words for network in (LOOPBACK if word in _WORDS_FOR_LOOPBACK else [word])]


def _domain(text: str) -> str:
    domain = ascii_domain(text)
    if not _DOMAIN.fullmatch(domain):
        raise ValueError(f"{text!r} is not a domain such as example.org; wildcards are not understood")
    return domain


def _sender(text: str) -> str:
    """Return an address or a domain. SpamAssassin's users write a domain as *@example.org."""
    sender = parseaddr(text)[1] if "<" in text else text
    sender = sender.lower().removeprefix("*@").removeprefix("@")
    if "*" in sender or "?" in sender:
        raise ValueError(f"{text!r}: wildcards are not understood; write a whole address, or example.org")
    return sender


def _absolute_path(path: str, folder: Path) -> str:
    """Expand ~ and variables, and start at `folder`. Raises ValueError for an unset variable."""
    if "\0" in path:
        raise ValueError("a path cannot hold a NUL character")
    literal = os.path.normpath(folder / os.path.expanduser(path))
    # If the path exists as it is written, a dollar sign is part of the name.
    if not _VARIABLE.search(path) or os.path.lexists(literal) or any(glob.iglob(literal)):
        return literal
    return os.path.normpath(folder / os.path.expanduser(_VARIABLE.sub(_expand_variable, path)))


def _expand_variable(variable: re.Match[str]) -> str:
    name = variable[1] or variable[2]
    if name == "XDG_STATE_HOME":  # this variable has a default, and is seldom set
        return str(state_home())
    if not os.environ.get(name):
        raise ValueError(f"the variable ${name} is not set; set it, or write the path out")
    return os.environ[name]


def _hint_for_key(name: str, known: list[str]) -> str:
    if NO_BREAK_SPACE in name:
        return RETYPE_SPACES
    if ":" in name:
        return "put a space after the colon"
    word = name.lower().replace("-", "_")
    for foreign, remedy in _FOREIGN_KEY_HINTS.items():
        if foreign in word:
            return remedy
    if word.partition(".")[0] in known and "." in word:
        outer, _, inner = word.partition(".")
        return f"write it as a section: {outer}: {{{inner}: ...}}"
    sections = [section for section, key in _all_keys(schema.config_type(), "") if key == word]
    if sections and word not in known and not difflib.get_close_matches(word, known, 1, cutoff=0.8):
        places = " or ".join(f"under {section}" if section else "at the top level" for section in sections)
        return f"it belongs {places}; check the indentation"
    return _suggest_closest(word, known)


def _all_keys(expected: SettingType, section: str) -> Iterator[tuple[str, str]]:
    """Yield the section and the name of every key, at any depth."""
    for name, inner in expected.settings.items():
        yield section, name
        yield from _all_keys(inner.item or inner, f"{section}.{name}" if section else name)


def _suggest_closest(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def _hint_for_section(written: Any, section: SettingType) -> str:
    if isinstance(written, str) and (name := re.match(r"(\w+)\s*[:=](?!//)", written)):
        return f"; write a colon and a plain space after {name[1]!r}"
    return f", such as {next(iter(section.settings))}: ..."


def _in_plain_words(error: msgspec.ValidationError, expected: SettingType) -> str:
    if "regex" in str(error):
        return "expected a name of ASCII letters, digits and hyphens, with dots if it is a host's"
    problem = re.sub(r"`(\w+)`", lambda name: _TYPE_NAMES.get(name[1], name[1]), str(error))
    hint = "; a threshold is a probability, such as 0.9" if expected.notation is Notation.PROBABILITY else ""
    return problem[0].lower() + problem[1:] + hint
