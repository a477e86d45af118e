"""The milter protocol's letters and flags, version 6."""

from enum import Enum, IntFlag

VERSION = 6


class Command(bytes, Enum):
    """From the mail server."""

    NEGOTIATE = b"O"
    MACROS = b"D"
    CONNECT = b"C"
    HELO = b"H"
    MAIL = b"M"
    RECIPIENT = b"R"
    DATA = b"T"
    HEADER = b"L"
    END_OF_HEADERS = b"N"
    BODY = b"B"
    END_OF_MESSAGE = b"E"
    UNKNOWN_SMTP_COMMAND = b"U"
    ABORT = b"A"
    QUIT = b"Q"
    NEXT_CLIENT = b"K"


class Response(bytes, Enum):
    NEGOTIATE = b"O"
    CONTINUE = b"c"
    DISCARD = b"d"
    REPLY = b"y"
    INSERT_HEADER = b"i"
    CHANGE_HEADER = b"m"


class Permission(IntFlag):
    ADD_HEADERS = 0x01
    CHANGE_HEADERS = 0x10


class Option(IntFlag):
    SKIP_UNKNOWN_COMMANDS = 0x100
    SKIP_DATA = 0x200
    KEEP_LEADING_SPACE = 0x100000  # of header values, which a signature may cover


# Options by which the mail server need not wait for us at a step.
NO_REPLY = {
    Command.HEADER: 0x80,
    Command.CONNECT: 0x1000,
    Command.HELO: 0x2000,
    Command.MAIL: 0x4000,
    Command.RECIPIENT: 0x8000,
    Command.END_OF_HEADERS: 0x40000,
    Command.BODY: 0x80000,
}
