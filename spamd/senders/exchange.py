"""One question to one DNS server, and its answer. Raises LookupFailedError; the caller sets the time limit.

dnspython's own resolver gives up on a try when it sends the next, does not notice a closed port, and
parses answers of any size on the event loop. So it only reads and writes the packets here.
"""

import asyncio
import socket
import time
from typing import Any, Literal, NamedTuple

import dns.exception
import dns.message
import dns.name
import dns.rcode
import dns.ttl

Server = tuple[str, int]

_UDP_BYTES = 1232  # what passes without fragments
_LONGEST_TTL = 3600
_LONGEST_NEGATIVE_TTL = 900
_TTL_WITHOUT_SOA = 30  # a small resolver's "no such name" may not say how long it holds


class LookupFailedError(Exception):
    """No answer, for now. It says nothing of the name."""


class UnreachableError(LookupFailedError):
    """Nothing listens there."""


class Question(NamedTuple):
    name: str  # in lower case, without a final dot
    type: Literal["A", "AAAA", "MX", "PTR", "TXT"]


class Answer(NamedTuple):
    # Addresses; names, for MX in order of preference; or texts, a character for each byte.
    records: tuple[str, ...]
    expires: float  # by time.monotonic


async def ask(server: Server, question: Question) -> Answer:
    try:
        labels = question.name.encode(errors="replace").split(b".")
        name = dns.name.Name([*labels, b""])
    except dns.exception.DNSException:  # an empty label, or too long: no such name can exist
        return Answer((), time.monotonic() + _LONGEST_TTL)
    query = dns.message.make_query(name, question.type, use_edns=0, payload=_UDP_BYTES)
    try:
        try:
            response = await _over_udp(server, query)
        except OSError as error:
            raise UnreachableError(error.strerror) from error
        if response is None:
            response = await _over_tcp(server, query)
        return _answer(response, question)
    except (OSError, EOFError, dns.exception.DNSException) as error:
        raise LookupFailedError(str(error) or type(error).__name__) from error


async def _over_udp(server: Server, query: dns.message.Message) -> dns.message.Message | None:
    """None if the answer is too large. A new port for each question makes answers hard to forge."""
    family = socket.AF_INET6 if ":" in server[0] else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as connection:
        connection.connect(server)
        connection.send(query.to_wire())
        while True:
            packet = await asyncio.get_running_loop().sock_recv(connection, 4096)
            try:
                response = dns.message.from_wire(packet, raise_on_truncation=True)
            except dns.message.Truncated:
                return None
            if query.is_response(response):
                return response


async def _over_tcp(server: Server, query: dns.message.Message) -> dns.message.Message:
    reader, writer = await asyncio.open_connection(*server)
    try:
        writer.write(query.to_wire(prepend_length=True))
        packet = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
    finally:
        writer.close()
    response = await asyncio.to_thread(dns.message.from_wire, packet)
    if not query.is_response(response):
        raise LookupFailedError("the answer is to another question")
    return response


def _answer(response: dns.message.Message, question: Question) -> Answer:
    is_answer = response.rcode() in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN)
    if not is_answer or not isinstance(response, dns.message.QueryMessage):
        raise LookupFailedError(dns.rcode.to_text(response.rcode()))
    found = response.resolve_chaining()
    if found.answer is not None:
        ttl = min(found.minimum_ttl, _LONGEST_TTL)
    elif found.minimum_ttl == dns.ttl.MAX_TTL:
        ttl = _TTL_WITHOUT_SOA
    else:
        ttl = min(found.minimum_ttl, _LONGEST_NEGATIVE_TTL)
    return Answer(_records(list(found.answer or ()), question), time.monotonic() + ttl)


def _records(records: list[Any], question: Question) -> tuple[str, ...]:
    match question.type:
        case "TXT":
            return tuple(b"".join(record.strings).decode("latin-1") for record in records)
        case "MX":
            return tuple(_text(record.exchange) for record in sorted(records))
        case "PTR":
            return tuple(_text(record.target) for record in records)
        case _:
            return tuple(record.address for record in records)


def _text(name: dns.name.Name) -> str:
    return b".".join(name.labels[:-1]).lower().decode(errors="replace")
