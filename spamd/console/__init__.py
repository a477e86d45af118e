"""The web pages and their JSON API. They show what `desk` finds, and change things only through it."""
