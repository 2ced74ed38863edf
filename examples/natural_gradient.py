"""Fit a GH law by natural gradient ascent, with the Fisher information of the joint law.

A step of length one is, to first order, a step of EM.
"""

import jax
import jax.numpy as jnp

import tailmix as tm

tm.enable_compilation_cache()
jax.config.update("jax_enable_x64", True)
truth = tm.GH(0.5, -0.4, 1.0, tm.GIG(-1.0, 1.0, 2.0))
x = truth.sample(jax.random.key(0), 2000)
start = tm.GH(0.0, 0.0, 1.0, tm.GIG(-0.5, 1.0, 1.0)).joint()


def mean_log_likelihood(theta):
    return start.with_minimal_natural(theta).marginal().log_prob(x).mean()


def step(theta, _):
    value, gradient = jax.value_and_grad(mean_log_likelihood)(theta)
    information = start.with_minimal_natural(theta).fisher_information()
    return theta + 0.8 * jnp.linalg.solve(information, gradient), len(x) * value


theta, history = jax.lax.scan(step, start.minimal_natural(), length=300)
by_em = tm.fit(x).log_likelihood
print(f"log-likelihood from {history[0]:.2f} to {history[-1]:.2f}; the maximum is {by_em:.2f}")
print(start.with_minimal_natural(theta).marginal().in_gauge("peak"))
