"""The one path that every message takes, whatever brought it."""
