"""Recognises the site's own digest of held mail, so that it is not judged: it quotes spam.

Its header signs the message's content, so it counts on no other. Where the mail server names the
recipients, it counts only for the address that it was written to.
If the store does not answer, the message is judged like any other.
"""

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor

from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import StoreError
from spamd.mail import limits
from spamd.mail.addresses import mailboxes
from spamd.mail.message import Entity
from spamd.mail.trace import recorded_recipient
from spamd.pipeline.envelope import Envelope, original_recipients
from spamd.pipeline.scan import ScanRequest
from spamd.store.digests import SIGNATURE_HEADER, digest_mark
from spamd.store.store import open_store

_NAME = f"\n{SIGNATURE_HEADER}:".encode()
# No digest is larger. Anybody can write the header, and the message is then split outside the sandbox.
_MAX_BYTES, _MAX_HEADER_BYTES = 512 * 1024, 16 * 1024
_FIELD_END = re.compile(rb"\n(?![ \t])")
_BARE_CARRIAGE_RETURN = re.compile(rb"\r[^\n]")
_LOOKUP_SECONDS = 5
_log = logging.getLogger(__name__)


class OwnDigests:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread = ThreadPoolExecutor(1, "digests")  # its own, since anybody can cause a lookup

    async def is_digest(self, request: ScanRequest, header: bytes) -> bool:
        if _NAME not in header or request.size > _MAX_BYTES or not _is_parsed_whole(header):
            return False
        lookup = asyncio.wrap_future(self._thread.submit(self._verify, request))
        try:
            return await asyncio.wait_for(lookup, _LOOKUP_SECONDS)
        except (StoreError, OSError) as error:  # a timeout is an OSError
            id, cause = request.envelope.id, str(error) or "no answer"
            _log.warning("cannot tell whether %s is a digest: %s", id, cause)
            return False

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _verify(self, request: ScanRequest) -> bool:
        message = request.parse()
        with open_store(self._config, create=False) as store:
            is_signed = store.digests.is_digest(digest_mark(message))
        return is_signed and self._is_for_its_addressee(request.envelope, message)

    def _is_for_its_addressee(self, envelope: Envelope, message: Entity) -> bool:
        if envelope.sender is None:  # spamc, a pipe or an inbox: the name there may be an account's
            return True
        users = self._config.users
        addressees = {canonical(each.address, users) for each in mailboxes(message, b"to")}
        if not envelope.via.startswith("LMTP"):
            # No alias was followed yet, so any ORCPT is the sender's word.
            return all(canonical(recipient, users) in addressees for recipient in envelope.recipients)
        originals = original_recipients(self._config, envelope, recorded_recipient(message.fields))
        return all(
            not addressees.isdisjoint({canonical(recipient, users), canonical(original or "", users)})
            for recipient, original in zip(envelope.recipients, originals, strict=True)
        )


def _is_parsed_whole(header: bytes) -> bool:
    """Return whether the parser sees all that a mail client may. What it passes over is not signed."""
    if len(header) > _MAX_HEADER_BYTES or _BARE_CARRIAGE_RETURN.search(header):
        return False
    fields = _FIELD_END.split(header)
    return len(fields) <= limits.HEADER_FIELDS and max(map(len, fields)) <= limits.FIELD_BYTES
