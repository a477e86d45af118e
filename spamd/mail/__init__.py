"""Message bytes to a bounded extract and an identity; header splicing. No I/O."""
