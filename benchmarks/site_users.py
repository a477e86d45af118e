"""The users of the simulated site, and what they do with their mail. Their habits are assumed.

Every choice is seeded by draw, message and user, so two runs of a draw differ only by what spamd does.
"""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from spamd.config.values import DAY, HOUR
from spamd.mailboxes.folders import FolderRole

STEP, WEEK = 12 * HOUR, 7 * DAY
MONTH, HISTORY = 4 * WEEK, 3 * DAY  # that much mail lies in the folders when spamd is installed
INBOX, JUNK = FolderRole.ORDINARY, FolderRole.JUNK


class Habits(NamedTuple):
    reads_every: float
    looks_in_junk_every: float | None
    junks_spam: float  # of what reaches the inbox; half of the rest is deleted, and half left
    misfiles: float  # of good mail, into Junk


TIDY = Habits(STEP, 2 * DAY, junks_spam=0.95, misfiles=0.005)
IGNORES_JUNK = Habits(DAY, None, junks_spam=0.8, misfiles=0.01)
LATE = Habits(4 * DAY, 8 * DAY, junks_spam=0.8, misfiles=0.01)
CARELESS = Habits(DAY, None, junks_spam=0.3, misfiles=0.05)
USERS = {
    f"user{number}@example.org": habits
    for number, habits in enumerate(
        [TIDY, IGNORES_JUNK, LATE] * 4 + [TIDY, IGNORES_JUNK, CARELESS] * 2 + [LATE, CARELESS]
    )
}
HOSTILE_USER, HOSTILE = "hostile@example.org", Habits(STEP, None, junks_spam=1, misfiles=1)
SUBSCRIBERS, TIRED_OF_NEWSLETTER = list(USERS)[:8], list(USERS)[:2]
# A third of the spam that is junked was first opened, on a phone say, and is tidied away later.
TIDIED_LATER, MEAN_TIDYING_DELAY = 1 / 3, 1.5 * DAY
RESCUES = 0.9  # of the good mail that a user sees in Junk


class Message(NamedTuple):
    raw: bytes
    kind: str  # good, spam, forgery or newsletter
    name: str
    author: str
    sent: float  # from the start of the month
    wire_signs: tuple[str, ...] | None = None


@dataclass(eq=False)
class Letter:
    """One delivery of a message."""

    message: Message
    name: str
    user: str
    kind: str  # the message's, but a newsletter is a wanted newsletter or an unwanted newsletter
    draw: int
    junk_at: float | None = None

    @property
    def is_wanted(self):
        return self.kind in ("good", "wanted newsletter")

    def chance(self, choice):
        return chance(f"{self.name} {choice}", self.draw)


def chance(subject, draw=0):
    return random.Random(f"{draw} {subject}" if draw else subject)


def letters(messages, draw, hostile_shares=None):
    """Address the messages. A sender of good mail keeps to two readers, whom forgers write to as well.

    `hostile_shares` says, by kind, how much of the month's mail goes to the hostile user instead.
    """
    found, users = [], list(USERS)
    for message in messages:
        name, kind = message.name, message.kind
        if kind == "newsletter":
            for user in SUBSCRIBERS:
                is_tired = user in TIRED_OF_NEWSLETTER and message.sent >= 0
                own_kind = "unwanted newsletter" if is_tired else "wanted newsletter"
                found.append(Letter(message, f"{name}.{user}", user, own_kind, draw))
            continue
        readers = users if kind == "spam" else chance(message.author, draw).sample(users, 2)
        hostile_share = hostile_shares.get(kind, 0) if hostile_shares and message.sent >= 0 else 0
        if chance(f"{name} hostile", draw).random() < hostile_share:
            readers = [HOSTILE_USER]
        found.append(Letter(message, name, chance(name, draw).choice(readers), kind, draw))
    return sorted(found, key=lambda letter: letter.message.sent)


def by_step(all_letters, step=STEP):
    """Return the mail that is in the folders at the start, and the mail of each step."""
    history, steps = [], [[] for _ in range(MONTH // step)]
    for letter in all_letters:
        sent = letter.message.sent
        (history if sent < 0 else steps[int(sent // step)]).append(letter)
    return history, steps


class Mailbox(ABC):
    """A user at their mail. Subclasses hold the folders."""

    def __init__(self, user, step=STEP, draw=0):
        self.user, self._habits, self._step = user, USERS.get(user, HOSTILE), step
        own_hour = chance(f"{user} hour", draw).randrange(STEP)  # it matters only in steps shorter than STEP
        self._phase = [*USERS, HOSTILE_USER].index(user) * 5 * STEP + own_hour
        self._unread, self._unseen_in_junk, self._to_tidy = [], [], []
        self._met_in_wrong_folder = set()
        self.junked_authors = set()

    @abstractmethod
    def file(self, letter, folder):
        """Mark the letter as read, and move it to the folder unless it is there."""

    @abstractmethod
    def delete(self, letter):
        """Remove the letter from the inbox."""

    def note_unread(self, letter, folder):
        (self._unseen_in_junk if folder == JUNK else self._unread).append(letter)

    def note_moved(self, letter, folder):
        """Note that spamd has moved an unread letter to that folder."""
        source = self._unread if folder == JUNK else self._unseen_in_junk
        if letter in source:  # the user may have seen it in Junk, and left it unread
            source.remove(letter)
        self.note_unread(letter, folder)

    def misplaced(self):
        """Return the letters that the user met in the wrong folder, or that still wait there."""
        return {
            *self._met_in_wrong_folder,
            *(letter for letter in self._unread if not letter.is_wanted),
            *(letter for letter in self._unseen_in_junk if letter.is_wanted),
        }

    def live(self, now):
        if self._is_time_to(self._habits.reads_every, now):
            while self._unread:
                self._read(self._unread.pop(), now)
            for letter in [letter for letter in self._to_tidy if letter.junk_at <= now]:
                self._to_tidy.remove(letter)
                self.file(letter, JUNK)
        if self._is_time_to(self._habits.looks_in_junk_every, now):
            while self._unseen_in_junk:
                letter = self._unseen_in_junk.pop()
                if letter.is_wanted:
                    self._met_in_wrong_folder.add(letter)
                    if letter.chance("rescue").random() < RESCUES:
                        self.file(letter, INBOX)

    def _is_time_to(self, every, now):
        return every is not None and (now + self._phase) % every < self._step

    def _read(self, letter, now):
        if not letter.is_wanted:
            self._met_in_wrong_folder.add(letter)
        rng = letter.chance("read")
        junks = 1 if letter.kind == "unwanted newsletter" else self._habits.junks_spam
        if rng.random() < (self._habits.misfiles if letter.is_wanted else junks):
            self.junked_authors.add(letter.message.author)
            if not letter.is_wanted and rng.random() < TIDIED_LATER:
                letter.junk_at = now + rng.expovariate(1 / MEAN_TIDYING_DELAY)
                self._to_tidy.append(letter)
            self.file(letter, INBOX if letter.junk_at else JUNK)
        elif letter.is_wanted or rng.random() < 0.5:
            self.file(letter, INBOX)
        else:
            self.delete(letter)
