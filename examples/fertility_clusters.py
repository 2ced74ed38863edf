"""Cluster countries by births per woman in 1970 and 2010. Give a file name to save a plot.

The data are the World Bank's World Development Indicators, as shipped with statsmodels.
"""

import sys

import jax
import pandas as pd
from statsmodels.datasets import fertility

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
births = fertility.load_pandas().data.set_index("Country Name")[["1970", "2010"]].dropna()

fit = tm.fit_mixture(births, [1, 2, 3])
groups = pd.Series(fit.dist.classify(births).tolist(), births.index)
print(fit)
for group, countries in groups.groupby(groups):
    print(f"\n{group}: {'; '.join(countries.index[::8])}; ...")

if len(sys.argv) > 1:
    tm.plot.clusters(fit, births)[0, 0].figure.savefig(sys.argv[1])
