"""The Normal-gamma prior, and characteristic values from it."""
