"""Standard errors, tests, model choice and goodness of fit."""
