"""An extract to hashed tokens, by field. No I/O."""
