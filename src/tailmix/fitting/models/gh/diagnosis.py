"""Recognising the ways in which a GH likelihood fails to have a smooth maximum."""

import math

import jax.numpy as jnp
from jax import Array

from tailmix.fitting.engine.model import Diagnosis
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.e_step import Candidate, Sums
from tailmix.fitting.models.gh.whitening import FactorWhitening
from tailmix.numerics.elementary import epsilon

# Beyond this `skew_variance_ratio`, by the type, gamma Y dwarfs the normal part and Sigma counts as
# singular. A search that stalls beyond the lower ratio was on its way there.
_SINGULAR_RATIO = {"float64": 1e3, "float32": 200}
_NEARLY_SINGULAR_RATIO = 20
# So was one that stalls with less than this share of some column left to the noise.
_LEAST_NOISE = 0.01
# A column whose own noise is worth fewer nats than this is explained in full by the factors.
# Weights that sum to less than so many rows may not be counting them.
_NEGLIGIBLE_NOISE_NATS, _FEWEST_ROWS = 0.01, 100
# Below this b, in the gauge "peak", a one-sided law has a pole at its end if p is small.
_NEGLIGIBLE_B = 1e-4
# EM slows down with the square of the concentration, from about here.
_SLOW_CONCENTRATION = 10


def diagnose(candidate: Candidate, sums: Sums, data_log_scale: Array) -> Diagnosis:
    """`data_log_scale` is what a collapse of the dispersion is measured against."""
    point, fixed, (p, _, b), *_ = candidate
    d, eps, frame = len(point.mu), epsilon(point.mu), point.whitening
    concentration, ratio = point.concentration(), point.skew_variance_ratio()

    # A scale whose square is lost in the rounding of the data's variance has collapsed.
    shrinking, floor = frame.log_scale - data_log_scale, math.log(eps) / 2 - 4
    collapsed = shrinking.min() < floor
    one_sided = ratio > _SINGULAR_RATIO[point.mu.dtype.name]
    on_a_row = (sums.statistics.inv_y > sums.weight * eps**-0.4) & (b < eps**0.4) & ~fixed.normal
    no_spread_left = shrinking.max() + (d == 1) * jnp.log1p(ratio) / 2 < floor / 3
    # Factors can take over the variance of a column, which leaves the likelihood bounded.
    on_a_plane = ~one_sided & (frame.log_det() / 2 - data_log_scale.sum() < floor / 2)
    pole_at_the_end = one_sided & (b < _NEGLIGIBLE_B) & (p < (d + 1) / 2)
    spike = on_a_row & (p <= d / 2) | collapsed & (no_spread_left | on_a_plane)
    singular, nearly_singular = collapsed | one_sided, ratio > _NEARLY_SINGULAR_RATIO
    if isinstance(frame, FactorWhitening):
        dispersion, rows = frame.dispersion(), jnp.maximum(sums.weight, _FEWEST_ROWS)
        singular |= rows * jnp.square(frame.noise_shares().min()) / 4 < _NEGLIGIBLE_NOISE_NATS
        nearly_singular |= (dispersion.variances < _LEAST_NOISE * dispersion.diagonal()).any()
    # On a line, the likelihood of a law with a cusp has no smooth maximum in mu.
    cusp = (on_a_row | (d == 1) & (b == 0)) & (p < (d + 1) / 2)

    status = jnp.where(cusp, Status.CUSP.code, Status.CONVERGED.code)
    status = jnp.where(singular, Status.SINGULAR_DISPERSION.code, status)
    status = jnp.where(spike | pole_at_the_end, Status.SPIKE.code, status)
    stalled = jnp.where(nearly_singular, Status.SINGULAR_DISPERSION.code, Status.STALLED.code)
    regular = ~singular & ~fixed.normal & (concentration < eps**-0.3)
    slowness = jnp.square(ratio) + jnp.square(concentration / _SLOW_CONCENTRATION)
    rounding_of_mu = jnp.square(eps * point.mu * jnp.exp(-frame.log_scale)).sum()
    return Diagnosis(
        if_converged=status,
        if_stalled=jnp.where(status == Status.CONVERGED.code, stalled, status),
        must_stop=spike | collapsed,
        slowness=1 + jnp.where(regular, slowness, 0),
        least_gain=sums.weight * rounding_of_mu / 4,
    )
