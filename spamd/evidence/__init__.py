"""An extract to hashed tokens and named signs. No I/O."""
