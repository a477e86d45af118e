"""A module for each command, named after it. Each has a `command`."""
