"""The model's probability in, an action and its reason out. No I/O."""
