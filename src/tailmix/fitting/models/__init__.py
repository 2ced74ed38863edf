"""What the engine needs to know of each kind of law."""
