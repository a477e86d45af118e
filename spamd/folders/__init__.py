"""mbox, Maildir and IMAP: yield messages and say what changed. Strictly read-only."""
