"""Finite mixtures of GH laws."""
