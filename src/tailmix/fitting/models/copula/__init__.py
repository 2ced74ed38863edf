"""The copula of a GH law, as a model for the engine."""
