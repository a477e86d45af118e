"""Failures that the operator can mend. The command line prints them without a traceback."""


class SpamdError(Exception):
    """The message names the cause, in one line where possible."""


class ConfigError(SpamdError):
    """The configuration cannot be used."""


class StoreError(SpamdError):
    """The ledger cannot be read or written. Nothing in it was changed."""


class FolderError(SpamdError):
    """A mail folder or account cannot be read."""


class ProtocolError(Exception):
    """The peer broke the protocol or passed a limit."""
