"""Tail probabilities, quantiles and scores of a finite mixture, from those of its components."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.composite import Composite
from tailmix.distributions.base.law import compiled, over_batch
from tailmix.distributions.base.returns import Returns
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.gh.univariate import GH
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.kernels import stored
from tailmix.numerics.elementary import frozen, largest
from tailmix.numerics.line import line_rule
from tailmix.numerics.roots import upper_normal_score
from tailmix.numerics.tails.quantile import quantile_by_search


class MixtureTails(Composite, Returns):
    """The components lie along the last batch axis of `components`."""

    weights: Array
    components: NormalMixture
    _inner_field: ClassVar[str] = "components"

    def _shares(self) -> Array:
        """The weights, summing to one exactly. A negative one spoils them all."""
        weights = jnp.where(self.weights >= 0, self.weights, jnp.nan)
        return weights / weights.sum(-1, keepdims=True)

    def _log_weights(self) -> Array:
        shares = self._shares()
        return jnp.where(shares == 0, -jnp.inf, jnp.log(jnp.where(shares == 0, 1, shares)))

    def _log_average(self, log_values: Array, axis: int = -1) -> Array:
        """Over the components, which lie along this axis."""
        log_weights = self._log_weights()
        added = range(log_values.ndim - log_weights.ndim)
        log_weights = jnp.moveaxis(jnp.expand_dims(log_weights, added), -1, axis)
        terms = jnp.where(log_weights == -jnp.inf, 0, log_values) + log_weights
        return jax.nn.logsumexp(stored(terms), axis)

    def _scalars(self) -> GH:
        if not isinstance(self.components, GH):
            raise ValueError(
                "tails need a mixture of scalar laws; take one with project or marginal"
            )
        return self.components

    def _log_tail(self, x: Array, upper: Array) -> Array:
        each = self._scalars()._log_probability(x[..., None], upper[..., None])
        # Near one, the digits are in the other tail.
        other = (self._shares() * -jnp.expm1(each)).sum(-1)
        near_one = other < 0.5
        return jnp.where(
            near_one, jnp.log1p(-jnp.where(near_one, other, 0)), self._log_average(each)
        )

    def _tail_quantile(self, log_q: Array, upper: Array) -> Array:
        centre, scale = frozen(self._bulk())

        def log_tail_and_density(z: Array) -> tuple[Array, Array]:
            x = centre + scale * z
            return self._log_probability(x, upper), self.log_prob(x) + jnp.log(scale)

        start = jnp.where(upper, 1, -1) * upper_normal_score(frozen(log_q)) + 0 * centre
        reach = math.log(largest(centre)) / 2
        return centre + scale * quantile_by_search(log_tail_and_density, log_q, upper, start, reach)

    def _support(self) -> tuple[float, Array]:
        return -math.inf, frozen((self._shares() * self._scalars()._support()[1]).sum(-1))

    def _centred(self) -> tuple[Array, Self]:
        return jnp.zeros_like(self.weights, shape=()), self

    def _bulks(self) -> tuple[Array, Array]:
        mu, centred = self._scalars()._centred()
        centres, scales = centred._bulk()
        return mu + centres, scales

    def _bulk(self) -> tuple[Array, Array]:
        (centres, scales), shares = self._bulks(), self._shares()
        centre = (shares * centres).sum(-1)
        return centre, (shares * (scales + jnp.abs(centres - centre[..., None]))).sum(-1)

    def _has_absolute_moment(self, order: float) -> Array:
        return (self._scalars()._has_absolute_moment(order) | (self.weights == 0)).all(-1)

    def _partial_loss(self, x: Array, log_tail: Array) -> Array:
        (mu, centred), shares = self._scalars()._centred(), self._shares()
        x, log_tail = x[..., None] - mu, log_tail[..., None]
        share_below = jnp.exp(centred._log_probability(x, False) - log_tail)
        losses = centred._partial_loss(x, log_tail) - mu * share_below
        return (shares * jnp.where(shares == 0, 0, losses)).sum(-1)

    @compiled
    def log_prob_between(self, low: Numbers, high: Numbers) -> Array:
        return self._log_average(self._scalars().log_prob_between(low[..., None], high[..., None]))

    @compiled
    def crps(self, x: Numbers) -> Array:
        # The components' mean score, less the integral of the variance of their cdfs.
        def disagreement(law: MixtureTails) -> Array:
            (centres, scales), shares = frozen(law._bulks()), law._shares()
            marks = jnp.concatenate([centres, frozen(law.components.mu)])
            anchors, offsets, log_weights = line_rule(marks, scales.min(), reach=0.3)
            points = (anchors + offsets)[..., None]
            tails = jnp.exp(law._scalars()._log_probability(points, points > centres.max()))
            spread = shares * jnp.square(tails - (shares * tails).sum(-1, keepdims=True))
            return (jnp.exp(log_weights) * spread.sum(-1)).sum()

        scores = jnp.where(self.weights == 0, 0, self._scalars().crps(x[..., None]))
        return (self._shares() * scores).sum(-1) - over_batch(disagreement, self)
