"""IMAP: logging in, one connection, an account to learn from, and what Gmail does differently."""
