"""From what users pass to checked arrays, matched by name where they have names."""
