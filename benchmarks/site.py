"""A month at a simulated site of twenty users: python -m benchmarks.site [--daemon] [GRACE...]

It is replayed in this process, through the daemon's trainer, scorer and policy. Flagged mail is filed in
Junk, and the model learns only from what the users then do, once every half day. Every message counts.

plain    no sender checks. `--daemon` sends its first draw through the real daemon.
checked  proven and forged senders, a free provider and correspondents.
hostile  the same, and one more user, who junks everything. That user's own mail is not counted.
"""

import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import draws, site_daemon
from benchmarks.featurized import CONFIG, salted
from benchmarks.site_mail import site_mail
from benchmarks.site_users import (
    HOSTILE_USER,
    INBOX,
    JUNK,
    STEP,
    USERS,
    WEEK,
    Letter,
    Mailbox,
    by_step,
    letters,
)
from spamd.config.values import duration_text, parse_duration
from spamd.evaluation.memory_model import Arrival, MemoryModel, Teaching
from spamd.mailboxes.folders import READ, FolderRole
from spamd.mailboxes.moves import Observation, interpret
from spamd.policy.second_look import Place
from spamd.policy.verdict import Verdict
from spamd.training.teaching import label_source_of

VARIANTS = ("plain", "checked", "hostile")
HOSTILE_SHARES = {"good": 0.12, "spam": 0.25}  # about 450 messages of each
FLAGGED = {"spam": True, "unsure": False, "ham": False}


class Outcome(NamedTuple):
    """What became of one letter to an honest user."""

    truth: str  # good, spam, forgery, wanted newsletter or unwanted newsletter
    verdict: Verdict
    after_a_slip: bool  # its reader had junked mail from its author
    letter: Letter
    is_misplaced: bool  # when its reader met it, or else at the end of the month
    was_moved: bool  # by a second look

    @property
    def is_overridden(self):
        return self.verdict.reason is not None


@dataclass
class Copy:
    folder: FolderRole
    flags: str
    flagged: bool | None
    waiting_since: float
    synced: tuple[FolderRole, str] | None = None  # the folder and flags that the latest sync saw
    was_moved: bool = False  # by a second look


class MemoryMailbox(Mailbox):
    """Folders in memory, and the sync that derives lessons from them."""

    def __init__(self, user, by_name, grace, step, draw):
        super().__init__(user, step, draw)
        self._by_name, self._grace = by_name, grace
        self._copies, self._states = {}, {}
        self._pending = {}  # copies that have changed or are waiting, by letter

    def put_old(self, letter):
        self._put(letter, Copy(INBOX if letter.is_wanted else JUNK, READ, None, -self._grace))

    def deliver(self, letter, verdict, now):
        folder = JUNK if verdict.is_spam else INBOX
        just_after_the_sync = now + 1
        self._put(letter, Copy(folder, "", FLAGGED.get(verdict.label), just_after_the_sync))
        self.note_unread(letter, folder)

    def _put(self, letter, copy):
        self._copies[letter] = self._pending[letter] = copy

    def file(self, letter, folder):
        copy = self._pending[letter] = self._copies[letter]
        copy.folder, copy.flags = folder, READ

    def delete(self, letter):
        del self._copies[letter]
        self._pending.pop(letter, None)

    def is_untouched(self, letter):
        return letter in self._copies and not self._copies[letter].flags

    def move(self, letter, folder, now):
        """Move an unread letter as spamd does."""
        copy = self._pending[letter] = self._copies[letter]
        copy.folder, copy.waiting_since, copy.was_moved = folder, now, True
        if folder == JUNK:
            copy.flagged = True
        self.note_moved(letter, folder)

    def sync(self, now):
        """Return what the changes since the last sync teach."""
        teachings = []
        for letter, copy in list(self._pending.items()):
            folder_before, flags_before = copy.synced or (None, None)
            if flags_before == "" and copy.flags == READ:
                copy.waiting_since = now
            arrived, message = folder_before != copy.folder, self._by_name[letter.message.name]
            seen = Observation(
                role=copy.folder,
                flags=copy.flags,
                earlier_flags=None if arrived else flags_before,
                arrived=arrived,
                flagged=copy.flagged,
                delivery=f"o{letter.name}",
                waited=copy.waiting_since + self._grace <= now,
                moved_by_us=arrived and copy.was_moved and not copy.flags,
                junked_by_second_look=copy.was_moved and copy.folder == JUNK,
            )
            transition = interpret(self._states.get(message.identity), seen)
            self._states[message.identity], copy.synced = transition.state, (copy.folder, copy.flags)
            if not transition.wait:
                del self._pending[letter]
            if label := transition.label:
                teachings.append(
                    Teaching(message.identity, label.spam, self.user, label_source_of(label.basis))
                )
        return teachings


def outcomes(variant, draw, *, grace=CONFIG.learn.grace, always_refit=False, step=STEP, sweeper=None):
    """Return a row for each letter to an honest user. `sweeper` is a class that takes the second look."""
    messages, by_name = site_mail(variant != "plain")
    by_name = dict(zip(by_name, salted(by_name.values(), draw), strict=True))
    history, steps = by_step(letters(messages, draw, HOSTILE_SHARES if variant == "hostile" else None), step)
    mailboxes = {user: MemoryMailbox(user, by_name, grace, step, draw) for user in [*USERS, HOSTILE_USER]}
    first_seen = {}  # features by identity: the store keeps one copy of a message

    def features_of(letter):
        example = by_name[letter.message.name]
        first_seen.setdefault(example.identity, example.features)
        return example.features

    def sync(now):
        return [teaching for mailbox in mailboxes.values() for teaching in mailbox.sync(now)]

    for letter in history:
        features_of(letter)
        mailboxes[letter.user].put_old(letter)
    model = MemoryModel(CONFIG, first_seen.__getitem__, sync(0))
    second_look = sweeper and sweeper(model, first_seen.__getitem__)
    delivered, moved, teachings = [], set(), []
    for number, arriving in enumerate(steps):
        now = number * step
        for mailbox in mailboxes.values():
            mailbox.live(now)
        teachings += sync(now)
        model.teach(teachings)
        if always_refit:
            model.refit()
        if second_look:
            second_look.hear(teachings, now)
            moves = second_look.sweep(now, lambda letter: mailboxes[letter.user].is_untouched(letter))
            for letter, move in moves.items():
                mailboxes[letter.user].move(letter, JUNK if move.to is Place.JUNK else INBOX, now)
                moved.add(letter)
        arrivals = [Arrival(features_of(letter), letter.user) for letter in arriving]
        judgements = model.judge(arrivals)
        for letter, arrival, (_, decision) in zip(arriving, arrivals, judgements, strict=True):
            mailbox = mailboxes[letter.user]
            mailbox.deliver(letter, decision.verdict, now)
            if second_look:
                second_look.watch(letter, by_name[letter.message.name].identity, arrival, decision, now + 1)
            if letter.user != HOSTILE_USER:
                delivered.append((letter, decision.verdict, letter.message.author in mailbox.junked_authors))
        teachings = sync(now + 1)
    misplaced = {letter for mailbox in mailboxes.values() for letter in mailbox.misplaced()}
    return [
        Outcome(letter.kind, verdict, after_a_slip, letter, letter in misplaced, letter in moved)
        for letter, verdict, after_a_slip in delivered
    ]


def figures(variant, draw, **options):
    """a site's month from its first message, %"""
    month = outcomes(variant, draw, **options)
    sent = Counter(outcome.truth for outcome in month)

    def share(truth, condition):
        return 100 * sum(condition(outcome) for outcome in month if outcome.truth == truth) / sent[truth]

    def misplaced(truth, condition=lambda outcome: True):
        return share(truth, lambda outcome: outcome.is_misplaced and condition(outcome))

    found = {
        "good mail in Junk": misplaced("good"),
        "- under an override": misplaced("good", lambda outcome: outcome.is_overridden),
        "- its reader had junked the sender": misplaced("good", lambda outcome: outcome.after_a_slip),
        "- in the first week": misplaced("good", lambda outcome: outcome.letter.message.sent < WEEK),
        "good mail unsure": share("good", lambda outcome: outcome.verdict.label == "unsure"),
        "spam in inboxes": misplaced("spam"),
        "- unsure": share("spam", lambda outcome: outcome.verdict.label == "unsure"),
        "newsletter in its readers' Junk": misplaced("wanted newsletter"),
        "newsletter in inboxes of those who junk it": misplaced("unwanted newsletter"),
    }
    if sent["forgery"]:
        found["forgeries in inboxes"] = misplaced("forgery")
    return found


def main():
    parser = draws.parser(__doc__)
    parser.add_argument("grace", nargs="*", default=[duration_text(CONFIG.learn.grace)], help="such as 3d")
    parser.add_argument("--daemon", action="store_true")
    parser.add_argument(
        "--always-refit",
        action="store_true",
        help="every half day and not only when due, as a daemon with time to spare does; much slower",
    )
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_intermixed_args()
    for grace in options.grace:
        if options.daemon:
            print(f"learn.grace: {grace}")
            with tempfile.TemporaryDirectory() as scratch:
                site_daemon.report(site_daemon.Month(Path(scratch), grace).run())
        else:
            measure = partial(figures, grace=parse_duration(grace), always_refit=options.always_refit)
            by_variant = draws.measured(measure, options.variants, options.draws, options.processes)
            draws.print_draws(f"{figures.__doc__}, learn.grace {grace}", by_variant, each=options.each)


if __name__ == "__main__":
    main()
