"""A finite mixture of GH laws, as a model for the engine."""
