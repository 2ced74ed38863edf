"""GARCH(1, 1) with NIG innovations on S&P 500 returns: `lax.scan` inside, optax outside."""

import jax
import jax.numpy as jnp
import optax
from returns import load_returns

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
returns = 100 * jnp.asarray(load_returns()["S&P 500"].to_numpy())


def model(parameters):
    """The GARCH coefficients, and an innovation law of mean zero and variance one."""
    alpha, beta, _ = jax.nn.softmax(parameters["shares"])
    law = tm.GH.nig(0.0, parameters["skew"], 1.0, jnp.exp(parameters["log_shape"]))
    scale = law.variance() ** -0.5
    return jnp.exp(parameters["log_floor"]), alpha, beta, law.affine(scale, -scale * law.mean())


def loss(parameters):
    floor, alpha, beta, innovation = model(parameters)
    shocks = returns - parameters["mean"]

    def day(variance, shock):
        return floor + alpha * shock**2 + beta * variance, variance

    _, variances = jax.lax.scan(day, returns.var(), shocks)
    return -(innovation.log_prob(shocks / jnp.sqrt(variances)) - jnp.log(variances) / 2).mean()


optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 400))


def step(state, _):
    parameters, moments = state
    updates, moments = optimizer.update(jax.grad(loss)(parameters), moments)
    return (optax.apply_updates(parameters, updates), moments), None


start = {
    "mean": 0.0,
    "log_floor": -3.0,
    "shares": jnp.array([1.0, 3, 0]),
    "skew": 0.0,
    "log_shape": 1.0,
}
(parameters, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=400)
floor, alpha, beta, innovation = model(parameters)
log_likelihood = -len(returns) * jax.jit(loss)(parameters)
print(f"log-likelihood {log_likelihood:.1f}, omega {floor:.4f}, alpha {alpha:.3f}, beta {beta:.3f}")
print(f"innovations: {innovation}")
