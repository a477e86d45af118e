"""Finds the accounts that a path with wildcards matches, and says whose each is."""

import fnmatch
import os
import re
from collections.abc import Callable
from pathlib import Path

from spamd.mailboxes.confinement import in_words
from spamd.model.lessons import OPERATOR

_WILDCARD = re.compile(r"[*?\[]")
_ROOT_UID = 0


def expand(pattern: str, complain: Callable[[str], None]) -> list[Path]:
    """Unlike glob, this names each directory on the way that we may not enter."""
    if os.path.exists(pattern):
        return [Path(pattern)]
    matches, is_in_accounts = [Path()], False
    for wanted in Path(pattern).parts:
        is_in_accounts |= bool(_WILDCARD.search(wanted))
        parents, matches = matches, []
        for parent in parents:
            try:
                matches += _matching(parent, wanted)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                advice = "; see docs/mailboxes.md" if isinstance(error, PermissionError) else ""
                complain(in_words(error) + advice)
        if is_in_accounts:
            matches = [match for match in matches if _may_follow(match, complain)]
    return _without_second_names(matches)


def _matching(parent: Path, wanted: str) -> list[Path]:
    if not _WILDCARD.search(wanted):
        (parent / wanted).stat()
        return [parent / wanted]
    names = fnmatch.filter(os.listdir(parent), wanted)
    return [parent / name for name in sorted(names) if wanted.startswith(".") or not name.startswith(".")]


def _may_follow(path: Path, complain: Callable[[str], None]) -> bool:
    """Users can make links in their homes. One is followed if root made it, or the target's owner."""
    try:
        if not path.is_symlink() or path.lstat().st_uid in (_ROOT_UID, path.stat().st_uid):
            return True
        complain(f"{path} is a link to another user's files, and is not followed")
    except OSError as error:
        complain(in_words(error))
    return False


def _without_second_names(roots: list[Path]) -> list[Path]:
    """Mail that several matches lead to belongs to the one that gets there by the fewest links."""
    kept: list[Path] = []
    taken: set[Path] = set()
    above_taken: set[Path] = set()
    for root in sorted(roots, key=_links_in):
        real = Path(os.path.realpath(root))
        if real not in above_taken and taken.isdisjoint([real, *real.parents]):
            kept.append(root)
            taken.add(real)
            above_taken.update(real.parents)
    return sorted(kept)


def _links_in(path: Path) -> int:
    return sum(part.is_symlink() for part in (path, *path.parents))


def account_name(pattern: str, root: Path) -> str:
    """From what the wildcards matched: example.org/ann gives ann@example.org."""
    matched = [
        part
        for wanted, part in zip(Path(pattern).parts, root.parts, strict=True)
        if wanted != part and _WILDCARD.search(wanted)
    ]
    if len(matched) > 1 and matched[-1] == root.name == "Maildir":
        matched.pop()
    if not matched:
        return OPERATOR
    *outer, user = matched
    is_in_a_domain = outer and "." in outer[-1] and "@" not in user
    return f"{user}@{outer[-1]}" if is_in_a_domain else user
