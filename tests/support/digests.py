"""Reads a digest of held mail as a mail client would."""

import email
import email.policy
import re

SETTINGS = {"from": "postmaster@example.org"}


def part(raw, subtype="plain"):
    message = email.message_from_bytes(raw, policy=email.policy.default)
    return message.get_body([subtype]).get_content().replace("\r\n", "\n")


def subjects(raw):
    return re.findall(r"(?m)^Subject: +(.*)", part(raw))


def links(raw):
    return re.findall(r"(?m)^Deliver: +(http\S+)", part(raw))
