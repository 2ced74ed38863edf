"""Rows to fit: in memory, in chunks, or sharded."""
