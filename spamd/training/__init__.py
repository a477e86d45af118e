"""Lessons into the ledger, and the model kept in step with it."""
