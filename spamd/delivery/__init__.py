"""Hands mail on: to the next hop, or into a Maildir."""
