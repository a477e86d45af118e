"""Reads mbox, Maildir and IMAP accounts, and says what a move between folders means."""
