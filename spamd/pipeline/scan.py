"""The pipeline's step that runs in a sandbox: it reads a message and scores it for each recipient.

It decides nothing, and it reads memory only, so it never waits for the store.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from spamd.config import Config, users
from spamd.evidence.detectors import sender as sender_signs
from spamd.evidence.detectors.sender import WireSigns
from spamd.evidence.features import Features, featurize
from spamd.evidence.minhash import minhashes_of
from spamd.evidence.signs import BASELINE, VIRUS
from spamd.explanation.reasons import Reasons, VirusScan, gather_reasons
from spamd.mail.addresses import author_address, authors, domain_of, sole_author
from spamd.mail.extract import Depth, Extract, extract
from spamd.mail.identity import identity
from spamd.mail.message import Entity, parse, read_truncated
from spamd.mail.trace import recorded_recipient
from spamd.model.scoring import Assessment, Scorer
from spamd.model.tables import Tables
from spamd.model_state import ModelState
from spamd.pipeline.envelope import Envelope
from spamd.policy.decision import GTUBE
from spamd.policy.rules import recipient_at
from spamd.sandbox.process import OpenFile
from spamd.senders import addressees, correspondents
from spamd.senders.client import outside_client
from spamd.store.extracts import pack

_HEAD_BYTES = 32 * 1024


class ScanRequest(Struct, frozen=True, gc=False):
    """A message, its envelope, and how much the caller wants to know of it."""

    envelope: Envelope
    raw: bytes | OpenFile
    size: int = 0  # of the whole message, for the journal; `raw` may be only its start
    wants_metadata: bool = False  # enough to log the message and to find it again
    wants_reasons: bool = False  # also enough to explain it and to learn it
    wire_signs: tuple[str, ...] | None = None  # from sender checks already made, which are then not repeated
    extract: Extract | None = None  # if the sender checks have read it already

    def head(self) -> bytes:
        """Return enough of the start to find a header that we added on top, below our own servers'."""
        return self.raw[:_HEAD_BYTES] if isinstance(self.raw, bytes) else self.raw.read(_HEAD_BYTES)

    def parse(self) -> Entity:
        """Parse the message. Call this only in a sandbox."""
        raw = self.raw if isinstance(self.raw, bytes) else read_truncated(self.raw.chunks())
        return parse(raw, on_the_wire=self.envelope.is_relayed)


class Metadata(Struct, gc=False):
    """What the journal keeps of a message's content."""

    author: str = ""  # the From header
    author_address: str = ""
    subject: str = ""
    message_id: str | None = None
    identity: bytes | None = None
    wire_signs: tuple[str, ...] | None = None  # those that all recipients share; None if none was sought
    # The last three are gathered only for a request that wants reasons.
    reasons: Reasons | None = None
    packed: bytes | None = None  # the extract
    minhash: bytes | None = None


class Scan(Struct, gc=False):
    """What the sandbox found. The site's own mail is not scored, and has only `metadata` and its keys."""

    assessments: Sequence[Assessment] = ()  # for each recipient
    signs: tuple[str, ...] = ()  # as the first recipient sees the message
    authors: tuple[str, ...] = ()  # the From addresses
    is_proven: bool = False  # SPF, DKIM or DMARC vouches for the author's domain
    has_gtube: bool = False
    metadata: Metadata | None = None
    correspondent_keys: Sequence[int] = ()  # whom the sender of the site's own mail wrote to
    recorded_recipient: str | None = None  # the address that the mail server says it was sent to
    # What else rules ask of the message:
    client: str | None = None  # the first outside the trusted relays, if the journal or a rule needs it
    subject: str = ""
    attachments: Sequence[str] = ()
    signs_by_recipient: Sequence[tuple[str, ...]] = ()  # empty if it was not read


def with_virus_scan(scan: Scan | None, found: VirusScan, request: ScanRequest) -> Scan | None:
    """Add clamd's finding to the sandbox's. A virus counts even in mail that the sandbox could not read."""
    if scan is None and found.signature:
        unknown = Assessment(BASELINE, BASELINE, trained=False, signs_log_odds=BASELINE)
        assessments = [unknown] * len(request.envelope.recipients)
        reasons = gather_reasons([()] * len(assessments), assessments)
        scan = Scan() if request.envelope.is_own else Scan(assessments, metadata=Metadata(reasons=reasons))
    if scan is None:
        return None
    if found.signature:
        scan.signs = (*scan.signs, VIRUS)
    if scan.metadata and scan.metadata.reasons:
        scan.metadata.reasons = replace(scan.metadata.reasons, virus_scan=found)
    return scan


class _ParsedMessage(NamedTuple):
    """A message that has been read, and is yet to be scored."""

    request: ScanRequest
    entity: Entity
    extract: Extract
    wire_signs: Sequence[WireSigns] = ()  # for each recipient, since each has their own correspondents


class Scanner:
    def __init__(self, config: Config, state: ModelState) -> None:
        self._config, self._state = config, state
        model = config.model
        # The daemon alternates between two sets of tables.
        self._scorer_for = lru_cache(maxsize=2)(
            partial(Scorer, kind=model.kind, alpha=model.alpha, tfidf=model.tfidf)
        )
        self._recipient_at = lru_cache(maxsize=4096)(partial(recipient_at, settings=config.users))
        self._site_domains = addressees.site_domains(config)

    def scan(self, jobs: Iterable[tuple[ScanRequest, Depth]]) -> list[Scan]:
        """Scan a batch. Each step is taken for all of it at once, which halves the cost of a message."""
        messages = [self._read(request, depth) for request, depth in jobs]
        inbound = [message for message in messages if not message.request.envelope.is_own]
        scored = iter(self._state.read(partial(self._score, inbound)))
        return [self._own_mail(each) if each.request.envelope.is_own else next(scored) for each in messages]

    def _read(self, request: ScanRequest, depth: Depth) -> _ParsedMessage:
        entity = request.parse()
        if request.envelope.is_own:
            return _ParsedMessage(request, entity, extract(entity, Depth.HEADERS))
        already_read = request.extract if depth is Depth.WHOLE else None
        content = already_read or extract(entity, depth)
        return _ParsedMessage(request, entity, content, self._wire_signs(request, entity, content))

    def _wire_signs(self, request: ScanRequest, entity: Entity, content: Extract) -> list[WireSigns]:
        """Return for each recipient the sender checks' signs, and those from their own correspondence."""
        sender, recipients = request.envelope.sender, request.envelope.recipients
        shared, known = request.wire_signs, self._state.correspondents
        results = sender_signs.sender_check_signs(content, self._config.authserv_id, shared)
        proven = sole_author(content) if sender_signs.proves_author(results, content) else None
        # This sign is the same for all recipients, since a lesson keeps only the signs that they share.
        if proven and addressees.is_addressed_elsewhere(entity, proven, recipients, self._site_domains):
            results.add(addressees.ADDRESSED_ELSEWHERE)
            shared = (*(shared or ()), addressees.ADDRESSED_ELSEWHERE)
        if not known:
            return [shared] * len(recipients)
        found: list[WireSigns] = []
        for address in recipients:
            names = users.candidates(address, self._config.users) if address else ()
            own = correspondents.signs_for(known, names, entity, proven, sender=sender, checks=results)
            found.append((*(shared or ()), *own))
        return found

    def _score(self, messages: list[_ParsedMessage], tables: Tables) -> list[Scan]:
        scorer = self._scorer_for(tables)
        features = self._featurize(messages)
        jobs = [
            (own_features, scorer.user(self._recipient_at(address).users))
            for message, by_recipient in zip(messages, features, strict=True)
            for address, own_features in zip(message.request.envelope.recipients, by_recipient, strict=True)
        ]
        wants_reasons = any(message.request.wants_reasons for message in messages)
        assessed = iter(assess_each(scorer, jobs, broken_down=wants_reasons))
        minhashes = minhashes_of([by_recipient[0] for by_recipient in features]) if wants_reasons else []

        scans = []
        for index, (message, by_recipient) in enumerate(zip(messages, features, strict=True)):
            request, content, first = message.request, message.extract, by_recipient[0]
            assessments = [next(assessed) for _ in by_recipient]
            is_proven = sender_signs.is_authenticated(first.signs, content)
            metadata = _metadata(message) if request.wants_metadata or request.wants_reasons else None
            if metadata and request.wants_reasons:
                own_domain = None if is_proven else self._claimed_own_domain(message, first.signs)
                metadata.reasons = gather_reasons(
                    [each.signs for each in by_recipient], assessments, own_domain
                )
                metadata.packed, metadata.minhash = pack(content), minhashes[index]
            if wants_reasons:  # a breakdown is too large to send back
                assessments = [each._replace(breakdown=None) for each in assessments]
            scans.append(
                Scan(
                    assessments,
                    first.signs,
                    authors(content),
                    is_proven,
                    has_gtube=GTUBE in content.text,
                    metadata=metadata,
                    recorded_recipient=recorded_recipient(message.entity.fields),
                    client=self._client(message) if metadata or self._state.rules.names_clients else None,
                    subject=content.subject,
                    attachments=content.file_names,
                    signs_by_recipient=[each.signs for each in by_recipient],
                )
            )
        return scans

    def _client(self, message: _ParsedMessage) -> str | None:
        envelope, relays = message.request.envelope, self._config.trusted_relays
        return outside_client(message.entity, envelope.client, relays, is_fetched=envelope.is_fetched)

    def _claimed_own_domain(self, message: _ParsedMessage, signs: Sequence[str]) -> str | None:
        """Return the author's domain if it is the site's, and the sender was checked."""
        if not any(name.startswith(("spf-", "dmarc-")) for name in signs):
            return None
        domain = domain_of(author_address(message.extract))
        is_ours = addressees.is_site_domain(domain, message.request.envelope.recipients, self._site_domains)
        return domain if is_ours else None

    def _featurize(self, messages: list[_ParsedMessage]) -> list[list[Features]]:
        """Return each message's features for each recipient. Those with the same wire signs share them."""
        variants = [
            (index, signs)
            for index, message in enumerate(messages)
            for signs in dict.fromkeys(message.wire_signs)
        ]
        extracts = [messages[index].extract for index, _ in variants]
        found = featurize(extracts, self._config.authserv_id, [signs for _, signs in variants])
        by_variant = dict(zip(variants, found, strict=True))
        return [
            [by_variant[index, signs] for signs in each.wire_signs] for index, each in enumerate(messages)
        ]

    def _own_mail(self, message: _ParsedMessage) -> Scan:
        envelope, entity = message.request.envelope, message.entity
        scan = Scan(metadata=_header_metadata(message))
        marks_of_delivery = b"delivered-to", f"{self._config.headers.prefix}-verdict".lower().encode()
        is_forwarded = any(map(entity.get, marks_of_delivery))
        # A bounce, or a stranger's message on its way out again, was not written by one of our users.
        if envelope.sender and not is_forwarded:
            user = users.canonical(envelope.sender, self._config.users)
            scan.correspondent_keys = correspondents.keys_of_sent(
                user, entity, envelope.recipients, submitted=self._is_leaving(envelope)
            )
        return scan

    def _is_leaving(self, envelope: Envelope) -> bool:
        """Return whether the site's own message is on its way to an outsider."""
        if envelope.is_relayed and self._config.delivers_to_mailboxes:
            return False  # its recipients are colleagues, whatever their domain
        return addressees.has_outsider(envelope.recipients, envelope.sender or "", self._site_domains)


def assess_each(scorer: Scorer, jobs: list[tuple[Features, int]], *, broken_down: bool) -> list[Assessment]:
    """Assess each pair of features and user. The shared model weighs the same features only once."""
    users_by_features: dict[int, tuple[Features, set[int]]] = {}
    for features, user in jobs:
        users_by_features.setdefault(id(features), (features, set()))[1].add(user)
    assessed = scorer.assess(list(users_by_features.values()), broken_down=broken_down)
    by_features = dict(zip(users_by_features, assessed, strict=True))
    return [by_features[id(features)][user] for features, user in jobs]


def _header_metadata(message: _ParsedMessage) -> Metadata:
    """Return enough to find the message, and too little to learn it."""
    content, message_id = message.extract, message.entity.get(b"message-id").decode(errors="replace")
    return Metadata(content.sender, author_address(content), content.subject, message_id or None)


def _metadata(message: _ParsedMessage) -> Metadata:
    metadata = _header_metadata(message)
    metadata.identity = identity(message.entity)
    first, *others = message.wire_signs
    if first is not None:
        metadata.wire_signs = tuple(name for name in first if all(name in (other or ()) for other in others))
    return metadata
