"""Copulas of GH laws, and the laws that join them to other margins."""
