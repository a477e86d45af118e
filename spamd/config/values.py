"""The kinds of value that settings have, and the help text that each setting carries."""

import enum
from typing import Annotated

import msgspec
from msgspec import Meta


class Form(enum.Enum):
    """How people write a value. `spelling` turns each form into the plain value that the code uses."""

    DURATION = enum.auto()
    SIZE = enum.auto()
    PROBABILITY = enum.auto()
    PATH = enum.auto()
    LOWER_CASE = enum.auto()
    DOMAIN = enum.auto()
    SENDER = enum.auto()


def about(meaning: str, *, default: str | None = None, restart: bool = False) -> Meta:
    """A setting's help. `default` puts the default in words, where its value would not speak for itself."""
    return Meta(extra={"meaning": meaning, "default": default, "restart": restart})


def written_as(form: Form) -> Meta:
    return Meta(extra={"form": form})


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(gt=0)]
Probability = Annotated[float, Meta(gt=0, lt=1), written_as(Form.PROBABILITY)]
Seconds = Annotated[float, Meta(gt=0, le=1e10), written_as(Form.DURATION)]
SecondsOrZero = Annotated[float, Meta(ge=0, le=1e10), written_as(Form.DURATION)]
Bytes = Annotated[int, Meta(gt=0), written_as(Form.SIZE)]
FilePath = Annotated[Text, written_as(Form.PATH)]
LowerCase = Annotated[Text, written_as(Form.LOWER_CASE)]
DomainName = Annotated[Text, written_as(Form.DOMAIN)]
Sender = Annotated[Text, written_as(Form.SENDER)]
