"""A finite mixture of GH laws."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.distributions.base.law import compiled, law_of
from tailmix.distributions.finite_mixture.draws import mixture_draws
from tailmix.distributions.finite_mixture.tails import MixtureTails
from tailmix.distributions.gh.missing import log_density_of_observed
from tailmix.distributions.gh.multivariate import Indices, MultivariateGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.inputs.checks import broadcast_shape, non_negative, require
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.blocks import anywhere, over_events
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.elementary import largest
from tailmix.numerics.linalg import outer

# Weights that were typed to three digits sum to one within this.
_SUM_TOLERANCE = 5e-3


class Mixture(MixtureTails):
    """With probability weights[j], a draw from components[j].

    Tails, quantiles and risk measures need scalar components. For vectors, `project` or `marginal`
    gives a scalar mixture.

    Args:
        weights: Shape (..., k). They sum to one, as those of a softmax do.
        components: A `GH` or `MultivariateGH` whose batch shape ends in k, or a list of k laws of
            one family.

    Example:
        >>> law = tm.Mixture([0.9, 0.1], tm.GH.student_t([0.0, 10.0], 1.0, 5.0))
        >>> print(f"{law.mean():.1f}", law.classify([-1.0, 8.0]))
        1.0 [0 1]
    """

    def __init__(
        self, weights: Numbers, components: NormalMixture | Sequence[NormalMixture]
    ) -> None:
        if isinstance(components, list | tuple):
            components = _stacked(components)
        if not isinstance(components, NormalMixture) or not components.batch_shape:
            raise ValueError(f"components must be a batch of GH laws, got {components!r}")
        concrete = non_negative.unrounded(weights, "weights")
        self.weights, self.components = jnp.asarray(concrete), components
        batch = components.batch_shape
        if self.weights.shape[-1:] != batch[-1:]:
            raise ValueError(
                f"weights must have shape (..., {batch[-1]}), one for each component, got "
                f"{self.weights.shape}"
            )
        broadcast_shape(weights=self.weights.shape[:-1], components=batch[:-1])
        if not is_traced(concrete):
            total = np.sum(np.asarray(concrete), -1)
            require(abs(total - 1) < _SUM_TOLERANCE, f"weights must sum to one, got {total}")

    def _leaf_ranks(self) -> list[int]:
        return [1, *(rank + 1 for rank in self.components._leaf_ranks())]

    def _vectors(self, method: str) -> MultivariateGH:
        if not isinstance(self.components, MultivariateGH):
            raise ValueError(f"{method} needs a mixture of multivariate laws")
        return self.components

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        if self.batch_shape:
            return self._log_prob(x)
        self._check_events(x)
        return over_events(Mixture._log_prob, self, x, len(self.event_shape), one_kernel=False)

    def _log_densities(self, x: Array) -> Array:
        """Of each component, along a new first axis. That keeps the long axis of x contiguous."""
        self._check_events(x)
        rank = len(self.batch_shape)
        added = range(1, 1 + max(x.ndim - len(self.event_shape) - rank, 0))
        components = jax.tree.map(
            lambda leaf: jnp.expand_dims(jnp.moveaxis(leaf, rank, 0), added), self.components
        )
        return components.log_prob(x)

    def _log_prob(self, x: Array) -> Array:
        return self._log_average(self._log_densities(x), axis=0)

    def responsibilities(self, x: Numbers) -> Array:
        """The probability that each event came from each component.

        Args:
            x: Events, broadcast with the batch. For a single mixture, NaN marks a missing cell.

        Returns:
            Shape (..., k), which sums to one along its last axis.
        """
        x = self._read(x, "x")
        may_have_gaps = is_traced(x) or bool(np.isnan(np.asarray(x)).any())
        return self._posterior_with_gaps(x) if may_have_gaps else self._posterior(x)

    def classify(self, x: Numbers) -> Array:
        """The most probable component of each event.

        Args:
            x: Events, as for `responsibilities`.

        Returns:
            Integers from 0 to k - 1, or -1 where the responsibilities are NaN.
        """
        return _most_probable(self.responsibilities(x))

    @compiled
    def _posterior(self, x: Numbers) -> Array:
        return self._by_bayes(self._log_densities(x))

    @compiled
    def _posterior_with_gaps(self, x: Numbers) -> Array:
        def of_observed() -> Array:
            components = self.components.broadcast_to(self.weights.shape)
            density = functools.partial(log_density_of_observed, x=x.reshape(-1, self.dimension))
            return lax.map(density, components).reshape(len(self.weights), *x.shape[:-1])

        if not self.event_shape:
            blank = jnp.isnan(x)
            whole = self._log_densities(jnp.where(blank, 1, x))
            return self._by_bayes(jnp.where(blank, 0, whole))
        if self.batch_shape:
            return self._posterior(x)
        whole = functools.partial(self._log_densities, x)
        self._check_events(x)
        return self._by_bayes(lax.cond(anywhere(jnp.isnan(x)), of_observed, whole))

    def _by_bayes(self, log_densities: Array) -> Array:
        # An event on the pole of a component is that component's.
        finite = jnp.minimum(jnp.moveaxis(log_densities, 0, -1), largest(log_densities))
        return jax.nn.softmax(finite + self._log_weights())

    def _draw(self, key: Array, shape: Shape) -> Array:
        return mixture_draws(self, key, shape)

    def _average(self, values: Array, rank: int = 1) -> Array:
        """Over the components, of values in the shape of events or, for rank 2, of matrices."""
        shares = self.components._per_event(self._shares(), rank)
        return (shares * jnp.where(shares == 0, 0, values)).sum(-1 - rank * len(self.event_shape))

    def _offsets(self) -> Array:
        """The components' means less that of the mixture, or zero where either has none."""
        offsets = self.components.mean() - jnp.expand_dims(self.mean(), -1 - len(self.event_shape))
        return jnp.where(jnp.isfinite(offsets), offsets, 0)

    @compiled
    def mean(self) -> Array:
        """E[X]: infinite if one tail has no mean, and NaN if neither has."""
        return self._average(self.components.mean())

    @compiled
    def variance(self) -> Array:
        """The variance of each coordinate, or inf."""
        return self._average(self.components.variance() + jnp.square(self._offsets()))

    @compiled
    def std(self) -> Array:
        """The standard deviation of each coordinate, or inf."""
        return jnp.sqrt(self.variance())

    @compiled
    def covariance(self) -> Array:
        """The covariance matrix; for a scalar law, the variance."""
        if not self.event_shape:
            return self.variance()
        offsets = self._offsets()
        return self._average(self._vectors("covariance").covariance() + outer(offsets, offsets), 2)

    def _standard_moments(self) -> tuple[Array, Array]:
        """The third and fourth moments of each standardised coordinate."""
        unit = jnp.expand_dims(self.std(), -1 - len(self.event_shape))
        offset, scale = self._offsets() / unit, self.components.std() / unit
        third, kurtosis = self.components.skewness() * scale**3, self.components.excess_kurtosis()
        fourth = (kurtosis + 3) * scale**4 + 4 * offset * third + 6 * (offset * scale) ** 2
        fourth = jnp.where(kurtosis == jnp.inf, jnp.inf, fourth + offset**4)
        return self._average(third + 3 * offset * scale**2 + offset**3), self._average(fourth)

    @compiled
    def skewness(self) -> Array:
        """The skewness of each coordinate, or NaN."""
        return self._standard_moments()[0]

    @compiled
    def excess_kurtosis(self) -> Array:
        """For each coordinate: inf if the fourth moment diverges, and NaN if the variance does."""
        return self._standard_moments()[1] - 3

    def marginal(self, indices: Indices) -> "Mixture":
        """The law of some coordinates.

        Args:
            indices: One position or name, or a sequence of them in the order wanted.

        Returns:
            A mixture with the same weights, which is scalar for one position or name.
        """
        return Mixture._unchecked(self.weights, self._vectors("marginal").marginal(indices))

    def project(self, weights: Numbers) -> "Mixture":
        """The law of a weighted sum of the coordinates.

        Args:
            weights: Shape (..., d), or a dict or Series in which an absent name has weight zero.

        Returns:
            A scalar mixture.
        """
        vectors = self._vectors("project")
        each = vectors._read_weights(weights)[..., None, :]
        return Mixture._unchecked(self.weights, vectors._unnamed()._project(each))


@jax.jit
def _most_probable(responsibilities: Array) -> Array:
    return jnp.where(jnp.isnan(responsibilities).any(-1), -1, responsibilities.argmax(-1))


def _stacked(laws: Sequence[NormalMixture]) -> NormalMixture:
    laws = [law_of(law) for law in laws]
    if not laws or not all(isinstance(law, NormalMixture) for law in laws):
        raise ValueError(f"components must be a batch of GH laws, got {laws!r}")
    names, batch = laws[0]._column_names, jnp.broadcast_shapes(*(x.batch_shape for x in laws))
    laws = [law._in_order_of(names, "a component").broadcast_to(batch) for law in laws]
    if len({(jax.tree.structure(law), law.event_shape) for law in laws}) > 1:
        raise ValueError(
            "components must share a family and a dimension. To mix families, give each its "
            "gamma and a GIG mixing law."
        )
    return jax.tree.map(lambda *leaves: jnp.stack(leaves, len(batch)), *laws)._with_names(names)
