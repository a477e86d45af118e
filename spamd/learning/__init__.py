"""What a folder event means, and the background work that keeps ledger and model current."""
