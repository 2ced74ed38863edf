"""Special functions, quadrature and root finding. Nothing here knows of distributions."""
