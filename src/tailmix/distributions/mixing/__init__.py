"""Laws of the mixing variable Y."""
