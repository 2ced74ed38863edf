"""Recognising the ways in which a GH likelihood fails to have a smooth maximum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.e_step import Model, Sums
from tailmix.numerics.elementary import epsilon, is_double


class Diagnosis(NamedTuple):
    status: Array  # if the climb converged here
    if_stuck: Array  # the status if it can gain no more here, without converging
    doomed: Array  # whether it must end here
    slowness: Array  # by how much EM's slowness may hide the gain that remains


def diagnose(data_log_scale: Array, model: Model, sums: Sums) -> Diagnosis:
    """`data_log_scale` is what a collapse of the dispersion is measured against."""
    point, freedom, _ = model
    assert sums.statistics is not None
    eps, concentration = epsilon(point.mu), point.concentration()
    p, _, b = freedom.gig(point.shape)
    # The ratio of the variance from Y to that from the normal part, averaged over directions.
    d, skew = len(point.mu), point.whitening.whiten(point.gamma[None])
    slant = jnp.square(skew).sum() / d / (1 + concentration)
    shrink, floor = point.whitening.log_scale - data_log_scale, jnp.log(eps) / 2 - 4
    collapsed = shrink.min() < floor
    on_a_row = (sums.statistics.inv_y > sums.weight * eps**-0.4) & (b < eps**0.4) & ~freedom.normal
    in_every_direction = shrink.max() + (d == 1) * jnp.log1p(slant) / 2 < floor / 3
    spike = on_a_row & (p <= d / 2) | collapsed & in_every_direction
    singular = collapsed | (slant > (1e3 if is_double(p) else 200))
    # On a line, the likelihood of a law with a cusp has no smooth maximum in mu.
    cusp = (on_a_row | (d == 1) & (b == 0)) & (p < (d + 1) / 2)
    status = jnp.select(
        [spike, singular, cusp],
        [Status.SPIKE.code, Status.SINGULAR_DISPERSION.code, Status.CUSP.code],
        Status.CONVERGED.code,
    )
    slowness = jnp.square(slant) + jnp.square(concentration / 10)
    regular = ~singular & ~freedom.normal & (concentration < eps**-0.3)
    stuck = jnp.where(slant > 20, Status.SINGULAR_DISPERSION.code, Status.STALLED.code)
    if_stuck = jnp.where(status == Status.CONVERGED, stuck, status)
    return Diagnosis(status, if_stuck, spike | collapsed, 1 + jnp.where(regular, slowness, 0))
