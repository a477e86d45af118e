"""Recognises released mail that comes back to spamd, so that it is not judged or held again.

A release adds a header with a secret token. The token alone proves nothing once the message is delivered,
since a recipient or a delivery report may show it. So it counts only while the release is still waiting
for the next hop, or on the copy that has the queue id which the next hop gave the release.
If the store does not answer, the message is judged like any other.
"""

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor

from spamd.config import Config
from spamd.errors import StoreError
from spamd.mail import trace
from spamd.mail.message import parse
from spamd.pipeline.envelope import Envelope
from spamd.store.store import open_store

HEADER_NAME = "X-Spamd-Release"  # not under `headers.prefix`, since such headers are renamed in passing

_NAME = f"{HEADER_NAME}: ".encode()
_HEADER = re.compile(_NAME + rb"([0-9A-F]{12}) ([0-9a-f]{32})\b")
_LOOKUP_SECONDS = 5
_log = logging.getLogger(__name__)


def release_header(id: str, token: str) -> bytes:
    return _NAME + f"{id} {token}\r\n".encode()


class Releases:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread = ThreadPoolExecutor(1, "releases")  # its own, since anybody can cause a lookup

    async def held_id(self, envelope: Envelope, header: bytes) -> str | None:
        """Return the id under which this message was held, if it is a release."""
        found = _HEADER.search(header)
        if found is None:
            return None
        id, token = found[1].decode(), found[2].decode()
        if envelope.may_refuse:  # its sender is still waiting, so it has been in no queue of ours
            queue_ids = set()
        elif envelope.queue_id:
            queue_ids = {envelope.queue_id.lower()}
        else:
            queue_ids = trace.latest_queue_ids(parse(header[: found.start()]).fields)
        lookup = asyncio.wrap_future(self._thread.submit(self._is_release, id, token, queue_ids))
        try:
            return id if await asyncio.wait_for(lookup, _LOOKUP_SECONDS) else None
        except (StoreError, TimeoutError) as error:
            _log.warning("cannot tell whether %s is a release: %s", envelope.id, str(error) or "no answer")
            return None

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _is_release(self, id: str, token: str, queue_ids: set[str]) -> bool:
        with open_store(self._config, create=False) as store:

            def replies() -> list[str | None]:
                return [claim.reply for claim in store.held.claims(id) if claim.token == token]

            if (earlier := replies()) and not any(earlier) and store.held.is_live(token):
                return True
            # Read again: the release may have ended in between.
            words = re.split(r"[\s=]+", " ".join(filter(None, replies())).lower())
            return not queue_ids.isdisjoint(words)
