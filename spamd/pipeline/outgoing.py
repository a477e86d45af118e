"""The pipeline's step for mail from a login: it counts what the login sends, and suspends it past a limit.

The counts are in the store, which all workers and machines share. Nothing here raises: while the store
cannot be used, mail flows uncounted.
"""

import asyncio
import hashlib
import logging
import re
import time
from collections.abc import Awaitable, Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import UNSET

from spamd import health
from spamd.config import Config
from spamd.config.logins import canonical_login, is_same_login
from spamd.config.settings import OutgoingSettings
from spamd.errors import StoreError
from spamd.evidence.domains import is_free_mail, registrable
from spamd.evidence.features import Features, featurize
from spamd.evidence.signs import log_odds
from spamd.explanation.reasons import VirusScan
from spamd.mail.addresses import author_address, domain_of
from spamd.mail.extract import Depth, Extract, extract
from spamd.mail.identity import identity
from spamd.mail.message import Entity
from spamd.model.lessons import EVERYONE
from spamd.model.scoring import Scorer
from spamd.model.tables import Tables
from spamd.model_state import ModelState
from spamd.networks import ascii_domain
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.scan import ScanRequest
from spamd.policy.decision import GTUBE, Facts, decide
from spamd.sandbox.pool import SandboxPool
from spamd.senders.addressees import site_domains
from spamd.store.outgoing import Measure, Suspension
from spamd.store.store import Store, open_store

T = TypeVar("T")

# These tell of the way that a message came. Own mail has not come that way yet, and what it does have
# (a trusted route, our signature) is the same for a thief as for the account's owner.
_TRACE_HEADERS = frozenset(
    b"received received-spf authentication-results dkim-signature domainkey-signature".split()
)
# People's mail programs give these, until a server of the author's domain adds its name and its signature.
_NO_TRACE = "no-trace-of-author"
_SIGNS_OF_SUBMISSION = frozenset({_NO_TRACE, "message-id-no-domain"})
_COMPLETED_WORD = re.compile(rb'("[^"]*+"|[^\s"@<>,]++)@[\w.-]++,\s++')
_COMPLETED_WORDS = re.compile(rb"(?>%s)++(?=[^<]*+<)" % _COMPLETED_WORD.pattern)
_PLAIN_DOMAIN = re.compile(r"[a-z0-9.-]{1,200}")
_PATIENCE_SECONDS = 1.0
_CONDITION = "store: outgoing"
_log = logging.getLogger(__name__)


class Submission(NamedTuple):
    """What the sandbox found of a login's message."""

    identity: bytes
    is_spam: bool  # it would be, if it came in


class OutgoingLimits:
    """It belongs to one event loop."""

    def __init__(
        self, config: Config, settings: OutgoingSettings, state: ModelState, deadline: float | None
    ) -> None:
        self._config, self._settings = config, settings
        self._pool = SandboxPool(partial(judge_submissions, config, state), deadline)
        # Reading has a thread of its own, so that a suspension holds while writers wait for a lock.
        self._reader, self._writer = _StoreThread(config), _StoreThread(config)
        self._limits_by_login = {
            canonical_login(name, config.users): limits for name, limits in settings.logins.items()
        }

    async def is_suspended(self, envelope: Envelope) -> bool:
        if not (login := self._limited_login(envelope)):
            return False
        return bool(await self._reader.run(lambda store: store.outgoing.suspensions(login)))

    async def admit(self, request: ScanRequest, virus_scan: Awaitable[VirusScan] | None = None) -> bool:
        """Count a message, and return whether it may pass. The one that passes a limit may not."""
        envelope = request.envelope
        if not (login := self._limited_login(envelope)):
            return True
        if await self.is_suspended(envelope):
            return False
        found, _ = await self._pool.read(request, request.size, time.monotonic())
        submission = found or Submission(envelope.id.encode(), is_spam=False)
        if virus_scan and (await virus_scan).signature:
            submission = submission._replace(is_spam=True)
        items = self._items(login, envelope, submission)
        if not items:
            return True
        return not await self._writer.run(partial(self._count, login, envelope.id, submission, items))

    async def close(self) -> None:
        self._reader.close()
        self._writer.close()
        await self._pool.close()

    def _limited_login(self, envelope: Envelope) -> str | None:
        """Return the login, unless its mail is past stopping or is strangers' mail from a trusted relay."""
        if not envelope.is_own or (envelope.is_relayed and self._config.delivers_to_mailboxes):
            return None
        return envelope.login

    def _items(self, login: str, envelope: Envelope, submission: Submission) -> dict[Measure, list[bytes]]:
        """Return what the message adds to each count that has a limit. A retry gives the same hashes."""
        recipients = sorted({address.lower() for address in envelope.recipients})
        inside = own_domains(self._config, login)
        outside = [address for address in recipients if _is_routed(address) or _is_outside(address, inside)]
        # From its queue, the mail server sends one message as a copy for each recipient.
        sending = envelope.queue_id if envelope.is_relayed and envelope.queue_id else " ".join(recipients)
        items: dict[Measure, list[bytes]] = {
            "recipients": list(map(_hashed, outside)),
            "spam": [_hashed(f"{submission.identity.hex()} {sending}")] if submission.is_spam else [],
        }
        return {measure: each for measure, each in items.items() if each and self._allowed(login, measure)}

    def _count(
        self, login: str, id: str, submission: Submission, items: dict[Measure, list[bytes]], store: Store
    ) -> bool:
        """Add to the login's counts, and return whether it is suspended now."""
        with store.transaction():
            if store.outgoing.suspensions(login):  # by another worker, a moment ago
                return True
            totals_by_login = store.outgoing.count(login, submission.identity, items)
            passed = [
                Suspension(counted, time.time(), measure, total, allowed, id)
                for counted, totals in totals_by_login.items()
                for measure, total in totals.items()
                if (allowed := self._allowed(counted, measure)) is not None and total > allowed
            ]
            if not passed:
                return False
            suspension = passed[0]
            store.outgoing.suspend(suspension)
        details = {"login": suspension.login, "id": id, suspension.measure: suspension.total}
        _log.warning("login suspended", extra={"details": details | {"limit": suspension.allowed}})
        return True

    def _allowed(self, login: str, measure: Measure) -> int | None:
        """Return the login's own limit, or else the site's. None is no limit."""
        key, named = f"max_{measure}", self._limits_by_login
        namesakes = (limits for name, limits in named.items() if is_same_login(name, login))
        own = getattr(named.get(login) or next(namesakes, None), key, UNSET)
        allowed: int | None = getattr(self._settings, key) if own is UNSET else own
        return allowed


def refusal_text(config: Config, login: str | None) -> str:
    """Return what a suspended login is told."""
    domain = (login or "").partition("@")[2]
    postmaster = f"postmaster@{domain}" if _PLAIN_DOMAIN.fullmatch(domain) else "your postmaster"
    contact = (config.outgoing and config.outgoing.contact) or postmaster
    return f"4.7.1 Sending from this account is suspended because of unusual mail; ask {contact}"


def own_domains(config: Config, login: str) -> frozenset[str]:
    """Return the site's registrable domains and the login's. The sender's address is a thief's to choose."""
    names = [config.helo_name.lower(), login.partition("@")[2]]
    return site_domains(config) | {registrable(name) for name in names if name and not is_free_mail(name)}


def _is_outside(address: str, inside: Container[str]) -> bool:
    return "@" in address and registrable(ascii_domain(domain_of(address))) not in inside


def _is_routed(address: str) -> bool:
    """Return whether the local part names a host: Postfix sends bo%far.example@our.example there."""
    local_part = address.rpartition("@")[0] or address
    return any(mark in local_part for mark in "%!@")


def judge_submissions(
    config: Config, state: ModelState, jobs: Iterable[tuple[ScanRequest, Depth]]
) -> list[Submission]:
    """Judge each message as a stranger's whose sender was not checked. Call this only in a sandbox.

    The shared model judges. No rule, correspondent or sender's record speaks for the message.
    """
    found = []
    for request, depth in jobs:
        message = request.parse()
        content, features = read_as_incoming(
            message, own_domains(config, request.envelope.login or ""), depth
        )
        is_spam = GTUBE in content.text or state.read(partial(would_be_spam, config, features))
        found.append(Submission(identity(message), is_spam))
    return found


def read_as_incoming(
    message: Entity, inside: Container[str], depth: Depth = Depth.WHOLE
) -> tuple[Extract, Features]:
    """Read a login's message without what only own mail has, and without the signs of what it lacks.

    `inside` are the domains that our server speaks for. It leaves no trace of any other author's.
    """
    content = extract(_as_written(message), depth)
    [features] = featurize([content])
    if _is_outside(author_address(content), inside):
        signs = {*features.signs, _NO_TRACE}
    else:
        signs = set(features.signs) - _SIGNS_OF_SUBMISSION
    return content, features._replace(signs=tuple(sorted(signs)))


def _as_written(message: Entity) -> Entity:
    fields = [
        (name, _without_completion(value) if name == b"from" else value)
        for name, value in message.fields
        if name not in _TRACE_HEADERS
    ]
    return message._replace(fields=fields, first=dict(reversed(fields)))


def _without_completion(author: bytes) -> bytes:
    """Undo what Postfix does to own mail: "Bank, _<a@b>" becomes "Bank@our.host, _ <a@b>"."""
    found = _COMPLETED_WORDS.match(author)
    if found is None:
        return author
    words = _COMPLETED_WORD.findall(found[0])
    return b" ".join(words) + b", " + author[found.end() :].replace(b" <", b"<")


def would_be_spam(config: Config, features: Features, tables: Tables) -> bool:
    """Judge what `read_as_incoming` has read."""
    model = config.model
    scorer = Scorer(tables, kind=model.kind, alpha=model.alpha, tfidf=model.tfidf)
    assessment = scorer.assess([(features, [EVERYONE])])[0][EVERYONE]
    if not assessment.trained and _NO_TRACE in features.signs:
        # Signs are all there is, and a stranger's From sent by our server would most likely fail DMARC.
        # Given to a trained model, this guess suspended senders of good mail in benchmarks.outgoing.
        assessment = assessment._replace(signs_log_odds=log_odds((*features.signs, "dmarc-fail")))
    return decide(assessment, Facts(), config).verdict.is_spam


def _hashed(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()


class _StoreThread:
    """A connection to the store on a thread of its own, for which mail waits only briefly."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread = ThreadPoolExecutor(1, "outgoing")
        self._store: Store | None = None
        self._busy_since: float | None = None

    async def run(self, work: Callable[[Store], T]) -> T | None:
        """Return the work's result, or None if the store fails or is late. Late work is still done."""
        since = self._busy_since
        is_stuck = since is not None and time.monotonic() - since >= _PATIENCE_SECONDS
        if not is_stuck:
            done = asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)
            await asyncio.wait([done], timeout=_PATIENCE_SECONDS)
            if done.done():
                return done.result()
        self._report("the store is locked, or does not answer")
        return None

    def close(self) -> None:
        self._thread.submit(self._disconnect)
        self._thread.shutdown(wait=False)

    def _run(self, work: Callable[[Store], T]) -> T | None:
        self._busy_since = time.monotonic()
        try:
            if self._store is None:
                self._store = open_store(self._config, create=False)
                self._store.skip_syncing()
            return work(self._store)
        except StoreError as error:
            self._disconnect()
            self._report(str(error))
            return None
        finally:
            self._busy_since = None

    def _disconnect(self) -> None:
        if self._store:
            self._store.close()
        self._store = None

    def _report(self, trouble: str) -> None:
        remedy = "mail keeps flowing; 'spamd doctor' checks the store"
        health.warn(_CONDITION, f"outgoing mail is not counted: {trouble}", remedy, until=self._can_write)

    def _can_write(self) -> bool:
        with open_store(self._config, create=False) as store:
            store.ledger.check_writable()
        return self._busy_since is None
