"""The Kullback-Leibler divergence and the squared Hellinger distance."""
