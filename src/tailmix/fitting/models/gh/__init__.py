"""One GH law, as a model for the engine."""
