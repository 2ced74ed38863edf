"""The probability of a box under a normal mixture, by randomised quasi-Monte Carlo."""
