"""What all laws share: the pytree, batches, tails and exponential families."""
