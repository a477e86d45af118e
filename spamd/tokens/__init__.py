"""An extract to hashed features, by field. No I/O."""
