"""spamc's TELL: a client teaches a message, or takes the lesson back."""

import logging

from spamd.config import Config
from spamd.errors import StoreError
from spamd.pipeline import teaching
from spamd.protocols.spamc_framing import OK, Exit, failure
from spamd.store.ledger import Outcome
from spamd.store.opening import open_store

_log = logging.getLogger(__name__)


def tell(config: Config, headers: dict[str, str], raw: bytes) -> bytes:
    """The whole answer. It waits for the store, so call it from a thread."""
    if not config.learn.allow_tell:
        return failure(Exit.NO_PERMISSION, "TELL is off; see learn.allow_tell")
    label = headers.get("message-class")
    setting, removing = "local" in headers.get("set", ""), "local" in headers.get("remove", "")
    if setting == removing or (setting and label not in ("ham", "spam")):
        return failure(Exit.PROTOCOL, "TELL needs 'Set: local' with a Message-class, or 'Remove: local'")
    user = headers.get("user", "")
    try:
        with open_store(config) as store:
            if setting:
                outcome = teaching.teach(store, config, raw, spam=label == "spam", user=user, source="spamc")
                changed = outcome != Outcome.KNOWN
            else:
                changed = teaching.forget(store, config, raw, user) > 0
    except teaching.UnreadableError as error:
        _log.warning("TELL failed: %s", error)
        return failure(Exit.PROTOCOL, "The message is too costly to read")
    except StoreError as error:
        _log.error("TELL failed: %s", error)
        return failure(Exit.TEMPORARY, "The store cannot be written")
    done = "DidSet: local\r\n" if setting else "DidRemove: local\r\n"
    return f"{OK}{done if changed else ''}\r\n".encode()
