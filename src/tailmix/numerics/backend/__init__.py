"""Everything that exists because of XLA, or that leans on JAX's less stable interfaces."""
