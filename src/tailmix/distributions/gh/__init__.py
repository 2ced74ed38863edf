"""Generalized hyperbolic laws: a normal part composed with a mixing law."""
