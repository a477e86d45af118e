"""Replays labelled mail, measures the result, tunes thresholds and draws the report."""
