"""SpamAssassin's network protocol, for spamc, Exim and everything else that speaks it."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable, Iterator

from spamd.config import Config
from spamd.errors import ProtocolError, StoreError
from spamd.mail.splicing import splice_file
from spamd.pipeline.spool import CHUNK, Spool, give_way
from spamd.policy import verdict as verdicts
from spamd.policy.verdict import REQUIRED, Verdict
from spamd.protocols.service import NOT_SCANNED, Connection, Passage, Service
from spamd.protocols.spamc_framing import RequestReader
from spamd.store.ledger import Outcome, Selection
from spamd.store.opening import open_store
from spamd.training.teaching import correction

TEMPORARY_FAILURE, _PROTOCOL_ERROR, _NO_PERMISSION = 75, 76, 77  # from sysexits.h

_OK = "SPAMD/1.1 0 EX_OK\r\n"
_SCANS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS")
_HEADER_END = re.compile(rb"\n\r?\n")
_log = logging.getLogger(__name__)


def failure(code: int, text: str) -> bytes:
    return f"SPAMD/1.0 {code} {text}\r\n".encode()


class Spamc:
    def __init__(self, service: Service, connection: Connection) -> None:
        self._service, self._connection = service, connection

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        limits = self._service.config.limits
        request, deadline = RequestReader(limits.message_size), time.monotonic() + limits.transfer
        with Spool(limits.message_size) as spool:
            try:
                while not request.complete:
                    async with asyncio.timeout(min(limits.idle, deadline - time.monotonic())):
                        chunk = await reader.read(CHUNK)
                    if not chunk and not self._connection.busy:
                        return  # only a check that the port is open
                    self._connection.busy = True
                    for piece in request.feed(chunk):
                        spool.write(piece)
                        if len(piece) == CHUNK:
                            await give_way()
                answer = await self._answer(request, spool)
            except ProtocolError as error:
                writer.write(failure(_PROTOCOL_ERROR, str(error)))
                raise
            for piece in answer:
                writer.write(piece)
                if len(piece) >= CHUNK:
                    async with asyncio.timeout(limits.idle):
                        await writer.drain()
                    await give_way()

    async def _answer(self, request: RequestReader, spool: Spool) -> Iterable[bytes]:
        service, user = self._service, request.headers.get("user", "")
        if request.verb in ("PING", "SKIP"):
            return [b"SPAMD/1.5 0 PONG\r\n"] * (request.verb == "PING")
        if spool.error:
            _log.error("cannot spool a message: %s", spool.error)
            return [failure(TEMPORARY_FAILURE, "Insufficient storage")]
        if request.verb == "TELL":
            return [await asyncio.to_thread(_tell, service.config, request.headers, spool.head())]
        if request.verb not in _SCANS:
            raise ProtocolError("unknown verb")
        passage = Passage("spamc", self._connection.client, recipients=[user])
        verdict = (await service.scan(spool, [user]))[0]
        passage.log(spool.size, verdict, request.verb)
        if service.refusal(verdict) is NOT_SCANNED:
            return [failure(TEMPORARY_FAILURE, "Message could not be scanned")]
        return self._result(request, spool, verdict)

    def _result(self, request: RequestReader, spool: Spool, verdict: Verdict) -> Iterator[bytes]:
        prefix = self._service.config.headers.prefix

        def body() -> Iterable[bytes]:
            if request.verb in ("PROCESS", "HEADERS"):
                whole = splice_file(spool.chunks(), verdicts.headers(verdict, prefix), prefix)
                return whole if request.verb == "PROCESS" else _header_only(whole)
            if request.verb == "SYMBOLS":
                return [f"SPAMD_{verdict.label.upper()}".encode()]
            return [_report(verdict).encode()] * (request.verb == "REPORT" or verdict.is_spam)

        words = ("No", "Yes") if request.verb == "REPORT_IFSPAM" else ("False", "True")
        result = f"Spam: {words[verdict.is_spam]} ; {verdict.score:.1f} / {REQUIRED}\r\n\r\n"
        if request.verb == "CHECK":
            yield (_OK + result).encode()
            return
        # Exim speaks 1.2, and defers mail if anything comes before the Spam header.
        length = f"Content-length: {sum(map(len, body()))}\r\n" if request.version >= (1, 3) else ""
        yield (_OK + length + result).encode()
        yield from body()


def _report(verdict: Verdict) -> str:
    probability = "" if verdict.probability is None else f", probability {verdict.probability:.4f}"
    return f"spamd verdict: {verdict.label}{probability}{f' ({verdict.reason})' if verdict.reason else ''}\n"


def _header_only(chunks: Iterable[bytes]) -> Iterator[bytes]:
    tail = b""
    for chunk in chunks:
        if end := _HEADER_END.search(tail + chunk):
            yield chunk[: end.end() - len(tail)]
            return
        yield chunk
        tail = (tail + chunk)[-2:]


def _tell(config: Config, headers: dict[str, str], raw: bytes) -> bytes:
    if not config.learn.allow_tell:
        return failure(_NO_PERMISSION, "TELL is off; see learn.allow_tell")
    label, setting, removing = (
        headers.get("message-class"),
        *("local" in headers.get(name, "") for name in ("set", "remove")),
    )
    if setting == removing or (setting and label not in ("ham", "spam")):
        return failure(_PROTOCOL_ERROR, "TELL needs 'Set: local' with a Message-class, or 'Remove: local'")
    teaching = correction(config, raw, spam=label == "spam", user=headers.get("user"), source="spamc")
    try:
        with open_store(config) as store:
            if setting:
                done = "DidSet: local\r\n" * (store.ledger.teach([teaching]) != [Outcome.KNOWN])
            else:
                done = "DidRemove: local\r\n" * store.ledger.forget(
                    Selection([teaching.identity], teaching.owner)
                )
    except StoreError as error:
        _log.error("TELL failed: %s", error)
        return failure(TEMPORARY_FAILURE, "The store cannot be written")
    return f"{_OK}{done}\r\n".encode()
