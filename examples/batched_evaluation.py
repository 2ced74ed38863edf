"""A likelihood surface from one `vmap` over a grid of laws."""

import jax
import jax.numpy as jnp

import tailmix as tm

tm.enable_compilation_cache()

x = tm.GH.nig(0.0, 0.5, 1.0, 2.0).sample(jax.random.key(0), 5000)
skews, shapes = jnp.linspace(0, 1, 21), jnp.geomspace(0.25, 16, 19)


def log_likelihood(skew, shape):
    return tm.GH.nig(0.0, skew, 1.0, shape).log_prob(x).sum()


surface = jax.jit(jax.vmap(jax.vmap(log_likelihood, (None, 0)), (0, None)))(skews, shapes)
row, column = jnp.unravel_index(surface.argmax(), surface.shape)
print(f"best of {surface.size} laws: gamma {skews[row]:.2f}, shape {shapes[column]:.2f}")
