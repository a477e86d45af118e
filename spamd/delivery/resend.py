"""Sends a message that was held to the next hop, with the commands that its sender gave."""

import asyncio
import re
from collections.abc import Sequence

from spamd.config import Config
from spamd.delivery.next_hop import Destination, NextHopError, Outgoing
from spamd.delivery.replies import Reply
from spamd.delivery.route import Route

_COMMAND = re.compile(
    rb"""(?P<head>[^:]*: *(?:<(?P<path>(?:"(?:\\.|[^"\\])*"|[^">])*)>|(?P<bare>\S*)))(?P<parameters>.*)""",
    re.S,
)
# The next hop may not be the one that the sender spoke to, and would refuse what it does not offer.
# REQUIRETLS is not among these: mail that asks for it must not go without.
_EXTENSION_OF = {
    b"SIZE": b"SIZE",
    b"BODY": b"8BITMIME",
    b"SMTPUTF8": b"SMTPUTF8",
    **dict.fromkeys([b"RET", b"ENVID", b"NOTIFY", b"ORCPT"], b"DSN"),
}


def resend(
    config: Config, mail_command: bytes, recipient_commands: Sequence[bytes], raw: bytes
) -> list[Reply]:
    """A reply for each recipient. Where the next hop gave none, it is a 451 that says why."""
    return asyncio.run(_resend(Route(config), mail_command, recipient_commands, raw))


async def _resend(route: Route, mail_command: bytes, commands: Sequence[bytes], raw: bytes) -> list[Reply]:
    replies: dict[int, Reply] = {}
    hop = None
    try:
        hop = await route.connect()
        if (opened := await hop.ask(_fitted(mail_command, hop))).accepts:
            await _deliver(hop, mail_command, commands, raw, replies)
        unanswered = opened
    except NextHopError as error:
        unanswered = Reply.of(451, f"4.4.1 Next hop is unavailable: {error}")
    finally:
        if hop:
            hop.close()
    return [replies.get(index, unanswered) for index in range(len(commands))]


async def _deliver(
    hop: Destination, mail_command: bytes, commands: Sequence[bytes], raw: bytes, replies: dict[int, Reply]
) -> None:
    """Fills in `replies` as they come, so that a later failure cannot take back a success."""
    accepted = []
    for index, command in enumerate(commands):
        if (reply := await hop.ask(_fitted(command, hop))).accepts:
            accepted.append(index)
        else:
            replies[index] = reply
    if accepted:
        paths = [_path(commands[index]) for index in accepted]
        outgoing = Outgoing([raw], _path(mail_command), paths, is_spam=False, abandoned=lambda: False)
        waiting = iter(accepted)
        async for reply in hop.send(outgoing):
            replies[next(waiting)] = reply


def _fitted(command: bytes, hop: Destination) -> bytes:
    def is_offered(parameter: bytes) -> bool:
        extension = _EXTENSION_OF.get(parameter.partition(b"=")[0].upper())
        return extension is None or extension in hop.extensions

    parts = _COMMAND.fullmatch(command)
    if parts is None:
        return command
    return b" ".join([parts["head"], *filter(is_offered, parts["parameters"].split())])


def _path(command: bytes) -> str:
    parts = _COMMAND.fullmatch(command)
    return (parts["path"] or parts["bare"] or b"").decode(errors="surrogateescape") if parts else ""
