"""Estimation: EM, gradient fits, standard errors and model choice."""
