"""Statistics about judged mail: daily counts, a histogram of scores, and mistakes. Raises StoreError.

Each recipient of a message counts once. While it is deferred it counts as that, and under no verdict.
The daily counts name no user, so they outlive the journal's entries and are kept with the journal off
too. The rest is computed from the journal and the ledger.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from typing import NamedTuple

from spamd.model.lessons import OPERATOR, LabelSource
from spamd.networks import ascii_domain, spellings_of
from spamd.store import schema
from spamd.store.database import Database
from spamd.store.deferrals import Deferrals
from spamd.store.journal import MICROSECONDS, Entry, Journal, RecipientOutcome, domain_of, owned_by, sanitize
from spamd.store.ledger import label_column
from spamd.store.owners import Owners

_OWN_MAIL = "own"  # outgoing mail is not counted: it is not judged, and its recipients are outsiders
_DEFER = "defer"
_FINE_FROM = 990  # thousandths; bins are finer from here, where the hold and reject thresholds lie
_CORRECTIONS = """
    SELECT events.time, events.owner, events.spam, events.message,
        journal.seq, journal.id, position, journal_outcomes.owner, domain, verdict, moved_to
    FROM events
    JOIN messages ON messages.id = events.message
    LEFT JOIN journal ON journal.identity = messages.identity AND journal.seq <= events.time * ?
    LEFT JOIN journal_outcomes ON entry = journal.seq AND journal_outcomes.action <> 'defer'
    WHERE standing = 1 AND authority = ? AND events.time >= ?
    ORDER BY events.seq
"""


class DailyCount(NamedTuple):
    day: str  # such as 2026-03-01, by the clock of the machine that judged
    domain: str
    verdict: str  # means nothing for deferred mail
    action: str
    total: int


class Scored(NamedTuple):
    """One delivery's score, and the label that its message has been given since."""

    id: str
    recipient: str
    probability: float  # as the headers showed it
    reason: str | None  # as in the journal
    spam: bool | None  # its label; None if it has none


class Mistake(NamedTuple):
    time: float  # of the verdict; of the correction where the journal has no entry
    domain: str
    user: str
    was_spam: bool  # True for spam that was missed, False for good mail that was flagged
    id: str | None  # of its entry


class Stats:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._deferrals = Deferrals(database)

    def add(self, entries: Iterable[Entry]) -> None:
        attempts = _judged(entries)
        with self._database.transaction():
            self._deferrals.note(attempts)
            self._count(attempts, 1)

    def subtract(self, entries: Iterable[Entry]) -> None:
        """Take back outcomes that were added, since later ones have taken their place."""
        with self._database.transaction():
            self._count(_judged(entries), -1)

    def _count(self, attempts: Iterable[tuple[Entry, RecipientOutcome]], step: int) -> None:
        verdicts: Counter[tuple[object, ...]] = Counter()
        scores: Counter[tuple[object, ...]] = Counter()
        for entry, outcome in attempts:
            if outcome.action != _DEFER:
                day, domain = day_of(entry.time), outcome.domain
                verdicts[day, domain, str(outcome.verdict), str(outcome.action)] += step
                if outcome.model_probability is not None:
                    scores[day, domain, _bin_of(outcome.model_probability)] += step
        self._add_counts(schema.DAILY_VERDICTS, verdicts)
        self._add_counts(schema.DAILY_SCORES, scores)

    def verdicts(self, since: float = 0) -> list[DailyCount]:
        """Return the daily counts from `since` on.

        Mail from earlier on the first day is subtracted, as far as the journal still has it.
        """
        first_day = day_of(since)
        with self._database.transaction(write=False):
            rows = self._database.rows("SELECT * FROM daily_verdicts WHERE day >= ?", first_day)
            too_early = self._database.rows(
                "SELECT domain, verdict, action, count(*) FROM journal_outcomes"
                " WHERE entry >= ? AND entry < ? AND action <> 'defer' GROUP BY domain, verdict, action",
                int(_midnight_before(since) * MICROSECONDS),
                int(since * MICROSECONDS),
            )
            deferred = self._deferrals.since(since)
        totals = _deferred_by_day(deferred) + Counter({tuple(key): total for *key, total in rows})
        totals -= Counter({(first_day, *key): total for *key, total in too_early})
        return [DailyCount._make((*key, total)) for key, total in sorted(totals.items())]

    def counted_from(self, since: float) -> float:
        """Return from when `verdicts` really counts: from midnight, if the journal has none of that day."""
        oldest, first_day = Journal(self._database).oldest(), self.first_day()
        has_earlier_mail = first_day is not None and first_day <= day_of(since)
        return _midnight_before(since) if has_earlier_mail and (oldest is None or oldest >= since) else since

    def note_release(self, entry: Entry) -> None:
        """Move the outcomes of a released message from the count of held mail to that of delivered mail."""
        counts: Counter[tuple[object, ...]] = Counter()
        for outcome in entry.outcomes:
            counts[day_of(entry.time), outcome.domain, outcome.verdict, "hold"] -= 1
            counts[day_of(entry.time), outcome.domain, outcome.verdict, "deliver"] += 1
        with self._database.transaction():
            self._add_counts(schema.DAILY_VERDICTS, counts)

    def scores(self, since: float = 0, domain: str | None = None) -> dict[float, int]:
        """Return a histogram of the model's own probabilities over whole days, by each bin's lower edge.

        A bin is 0.01 wide, and 0.001 from 0.99 up. Empty ones are left out.
        """
        query, values = "SELECT thousandths, sum(total) FROM daily_scores WHERE day >= ?", [day_of(since)]
        if domain is not None:
            spellings = spellings_of(ascii_domain(domain))
            query += f" AND domain IN ({', '.join('?' * len(spellings))})"
            values += map(sanitize, spellings)
        rows = self._database.rows(f"{query} GROUP BY thousandths ORDER BY thousandths", *values)
        return {thousandths / 1000: int(total) for thousandths, total in rows if total}

    def in_band(
        self,
        low: float,
        high: float,
        since: float,
        or_reason: str | None = None,
        owners: Owners | None = None,
    ) -> list[Scored]:
        """Return the deliveries that scored from `low` to below `high`, with their present labels.

        Either the recipient's own probability lies there, or the one that a shared copy showed. Those
        with the reason `or_reason` are returned whatever they scored.
        """
        label, owned = label_column(owners), owned_by(owners)
        query = f"""
            SELECT journal.id, recipient, probability, reason, {label.sql} FROM journal_outcomes
            JOIN journal ON journal.seq = entry
            LEFT JOIN messages ON messages.identity = journal.identity
            WHERE {owned.sql} AND entry >= ? AND probability IS NOT NULL AND action <> 'defer' AND (
                probability >= ? AND probability < ?
                OR model_probability >= ? AND model_probability < ?
                OR reason = ?
            )
        """
        band = int(since * MICROSECONDS), low, high, low, high, or_reason
        rows = self._database.rows(query, *label.values, *owned.values, *band)
        return [
            Scored(id, recipient, probability, reason, None if spam is None else bool(spam))
            for id, recipient, probability, reason, spam in rows
        ]

    def mistakes(self, since: float) -> list[Mistake]:
        """Return the verdicts that a correction contradicted, one for each recipient, newest first."""
        with self._database.transaction(write=False):
            rows = self._database.rows(_CORRECTIONS, MICROSECONDS, int(LabelSource.CORRECTION), since)
            journal_start, first_day = Journal(self._database).oldest(), self.first_day()

        def is_beyond_journal(moment: float) -> bool:
            was_judging = first_day is not None and day_of(moment) >= first_day
            return was_judging and (journal_start is None or moment < journal_start)

        # Only the latest correction of each delivery counts. It is None if it agrees with the verdict.
        latest: dict[tuple[object, object], Mistake | None] = {}
        for taught, teacher, spam, message, seq, id, position, user, domain, verdict, moved_to in rows:
            if verdict is None:
                # With no entry to compare, a user's correction implies a mistake; the operator's does not.
                if teacher != OPERATOR and is_beyond_journal(taught):
                    mistake = Mistake(taught, domain_of(teacher), teacher, bool(spam), None)
                    undoes_one = latest.get((message, teacher)) is not None
                    latest[message, teacher] = None if undoes_one else mistake
            elif seq >= since * MICROSECONDS and teacher in (OPERATOR, user, user.partition("@")[0]):
                mistake = Mistake(seq / MICROSECONDS, domain, user, bool(spam), id)
                # A second look goes against the verdict, so any correction contradicts one of the two.
                agrees = bool(spam) == (verdict == "spam") and moved_to is None
                latest[id, position] = None if agrees else mistake
        return sorted(filter(None, latest.values()), key=lambda mistake: mistake.time, reverse=True)

    def first_day(self) -> str | None:
        day: str | None = self._database.value("SELECT min(day) FROM daily_verdicts")
        return day

    def prune(self, older_than: float) -> None:
        if self._deferrals.has_abandoned():
            with self._database.transaction():
                self._add_counts(schema.DAILY_VERDICTS, _deferred_by_day(self._deferrals.take_abandoned()))
        cutoff, first_day = day_of(older_than), self.first_day()
        if first_day and first_day < cutoff:
            with self._database.transaction():
                for table in (schema.DAILY_VERDICTS, schema.DAILY_SCORES):
                    self._database.rows(f"DELETE FROM {table.name} WHERE day < ?", cutoff)

    def _add_counts(self, table: schema.Table, counts: Counter[tuple[object, ...]]) -> None:
        rows = [(*key, count) for key, count in counts.items()]
        self._database.insert(table, rows, f"DO UPDATE SET total = {table.name}.total + excluded.total")


def _judged(entries: Iterable[Entry]) -> list[tuple[Entry, RecipientOutcome]]:
    return [(entry, each) for entry in entries for each in entry.outcomes if each.verdict != _OWN_MAIL]


def day_of(moment: float) -> str:
    return date.fromtimestamp(moment).isoformat()


def _midnight_before(moment: float) -> float:
    return datetime.fromisoformat(day_of(moment)).timestamp()


def _deferred_by_day(deferred: Iterable[tuple[float, str]]) -> Counter[tuple[object, ...]]:
    return Counter((day_of(attempted), domain, "unscanned", _DEFER) for attempted, domain in deferred)


def _bin_of(probability: float) -> int:
    thousandths = min(int(probability * 1000), 999)
    return thousandths if thousandths >= _FINE_FROM else thousandths - thousandths % 10
