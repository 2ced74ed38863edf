"""Update a Normal-gamma prior one reading at a time under `lax.scan`, and flag surprises."""

import jax
import jax.numpy as jnp

import tailmix as tm

tm.enable_compilation_cache()

readings = (20 + 0.5 * jax.random.normal(jax.random.key(0), 200)).at[150].add(4)
prior = tm.NormalGamma(location=18.0, kappa=0.1, dof=2.0, variance=1.0)


def step(law, reading):
    return law.update(reading), law.predictive().sf(reading)


posterior, chances = jax.lax.scan(step, prior, readings)
surprises = jnp.flatnonzero(chances < 1e-6)
print(posterior)
print("readings that were too high to be chance:", surprises)
