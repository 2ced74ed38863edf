"""Print the tables of docs/performance.md, on whichever device JAX finds."""

import argparse
import importlib

import jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "tables", nargs="*", default=["headlines", "models", "scale", "portfolios", "operations"]
)
parser.add_argument(
    "--only", default="", help="time only the operations whose names match this pattern"
)
arguments = parser.parse_args()
jax.config.update("jax_enable_x64", True)
for name in arguments.tables:
    importlib.import_module(name).main(*[arguments.only] * (name == "operations"))
