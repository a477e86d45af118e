"""Regular expressions must match alike on every Python that spamd supports."""

import importlib
import pkgutil
import re
from re import _parser

import spamd

_SAFE_TO_REPEAT = {_parser.ATOMIC_GROUP, _parser.ANY, _parser.IN, _parser.LITERAL, _parser.NOT_LITERAL}


def patterns():
    names = [module.name for module in pkgutil.walk_packages(spamd.__path__, "spamd.")]
    for module in (importlib.import_module(name) for name in names if not name.endswith("__main__")):
        yield from (value for value in vars(module).values() if isinstance(value, re.Pattern))


def repeated_possessively(node):
    """Yield each part of a parsed pattern that has a quantifier such as *+ or ++."""
    if isinstance(node, tuple) and node and node[0] is _parser.POSSESSIVE_REPEAT:
        _, (_least, _most, repeated) = node
        yield repeated
    if isinstance(node, tuple | list | _parser.SubPattern):
        for child in node:
            yield from repeated_possessively(child)


def is_safe(pattern):
    parts = repeated_possessively(_parser.parse(pattern.pattern, pattern.flags))
    return all(len(part) == 1 and part[0][0] in _SAFE_TO_REPEAT for part in parts)


def test_a_group_that_is_repeated_possessively_is_atomic():
    """Before Python 3.11.5, and so on Debian 12, (?:ab)*+ keeps the half of a turn that failed.

    (?>ab)*+ means the same, and gives it back.
    """
    assert is_safe(re.compile("a*+(?>ab)*+")) and not is_safe(re.compile("x|(y(?:ab)*+)"))
    found = list(patterns())
    assert len(found) > 100
    assert [pattern.pattern for pattern in found if not is_safe(pattern)] == []
