"""Processes, signals, logs and metrics."""
