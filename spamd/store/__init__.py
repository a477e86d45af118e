"""The ledger, in SQLite or PostgreSQL, and model snapshots."""
