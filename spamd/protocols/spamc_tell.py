"""spamc's TELL: a client teaches a message, or takes the lesson back."""

import logging

from spamd.config import Config
from spamd.errors import StoreError
from spamd.protocols.spamc_framing import OK, Exit, failure
from spamd.store.ledger import Outcome, Selection
from spamd.store.opening import open_store
from spamd.training.teaching import correction

_log = logging.getLogger(__name__)


def tell(config: Config, headers: dict[str, str], raw: bytes) -> bytes:
    """The whole answer. It waits for the store, so call it from a thread."""
    if not config.learn.allow_tell:
        return failure(Exit.NO_PERMISSION, "TELL is off; see learn.allow_tell")
    label = headers.get("message-class")
    setting, removing = "local" in headers.get("set", ""), "local" in headers.get("remove", "")
    if setting == removing or (setting and label not in ("ham", "spam")):
        return failure(Exit.PROTOCOL, "TELL needs 'Set: local' with a Message-class, or 'Remove: local'")
    teaching = correction(config, raw, spam=label == "spam", user=headers.get("user"), source="spamc")
    try:
        with open_store(config) as store:
            if setting:
                changed = store.ledger.teach([teaching]) != [Outcome.KNOWN]
            else:
                changed = store.ledger.forget(Selection([teaching.identity], teaching.owner)) > 0
    except StoreError as error:
        _log.error("TELL failed: %s", error)
        return failure(Exit.TEMPORARY, "The store cannot be written")
    done = "DidSet: local\r\n" if setting else "DidRemove: local\r\n"
    return f"{OK}{done if changed else ''}\r\n".encode()
