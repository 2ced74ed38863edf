"""The copula of a multivariate GH law."""

from typing import Any, ClassVar, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import compiled, law_of, over_batch
from tailmix.distributions.copula.base import Transformed
from tailmix.distributions.copula.margins import CopulaLaw
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.inputs.checks import Constraint, if_confidence_level
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.elementary import epsilon, smallest

_level = Constraint("above 0 and at most 1/2", lambda x: (x > 0) & (x <= 0.5), if_confidence_level)
_POINTS_FOR_A_PAIR = 2**12


class Copula(Transformed):
    """The law of (F_1(X_1), ..., F_d(X_d)), where F_i is the cdf of X_i. Each margin is uniform.

    Args:
        law: The `MultivariateGH` of X, or its fit. Its location and scales do not matter.

    Example:
        >>> copula = tm.Copula(tm.MultivariateGH.normal([0.0, 0.0], [[1.0, 0.6], [0.6, 1.0]]))
        >>> print(f"{copula.prob([0.5, 0.5]):.2f}")
        1.25
    """

    law: MultivariateGH
    _inner_field: ClassVar[str] = "law"

    def __init__(self, law: Any) -> None:
        if not isinstance(law := law_of(law), MultivariateGH):
            raise ValueError(f"law must be a MultivariateGH, got {law!r}")
        self.law = law

    def _leaf_ranks(self) -> list[int]:
        return self.law._leaf_ranks()

    def _centred(self) -> MultivariateGH:
        law = self.law
        return law._unchecked(jnp.zeros_like(law.mu), law._gamma, law.dispersion, law.mixing)

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        self._check_events(x)
        inside = (x > 0) & (x < 1)
        value = self._log_prob_at(self._quantiles(jnp.where(inside, x, 0.25)))
        return jnp.where(jnp.isnan(x).any(-1), jnp.nan, jnp.where(inside.all(-1), value, -jnp.inf))

    def _log_prob_at(self, quantiles: Array) -> Array:
        law = self._centred()
        return law.log_prob(quantiles) - law._margins().log_prob(quantiles).sum(-1)

    def _draw(self, key: Array, shape: Shape) -> Array:
        law = self._centred()
        u = law._margins().cdf(law._draw(key, shape))
        return jnp.clip(u, smallest(u), 1 - epsilon(u) / 2)

    def _quantiles(self, x: Array) -> Array:
        return self._centred()._margins().icdf(jnp.clip(x, 0, 1))

    def tail_dependence(self, level: Numbers, side: Literal["lower", "upper"] = "lower") -> Array:
        """The chance that one coordinate is in its tail, given that another is in its own.

        Args:
            level: The probability of each tail, such as 0.01.
            side: "lower" or "upper".

        Returns:
            A symmetric matrix of shape (d, d) for each level and law, to about four digits.
        """
        if side not in ("lower", "upper"):
            raise ValueError(f"side must be 'lower' or 'upper', got {side!r}")
        return self._tail_dependence(_level(level, "level"), 1 if side == "lower" else -1)

    @compiled
    def _tail_dependence(self, level: Numbers, sign: Numbers) -> Array:
        d, pairs = self.dimension, np.transpose(np.triu_indices(self.dimension, 1))

        def matrix(law: MultivariateGH, level: Array) -> Array:
            gamma = law._mapped_gamma(lambda gamma: sign * gamma)
            law = law._unchecked(law.mu, gamma, structure(law.dispersion).dense(), law.mixing)
            ends = law._margins().icdf(level)[pairs]
            both = jax.vmap(law._selected)(pairs).cdf(ends, points=_POINTS_FOR_A_PAIR)
            both = cast(Array, both) / level
            half = jnp.zeros((d, d), both.dtype).at[*pairs.T].set(both)
            return half + half.T + jnp.eye(d, dtype=both.dtype)

        return over_batch(matrix, self._centred(), numbers=(level,))

    def with_margins(self, margins: Any) -> CopulaLaw:
        """The law with this dependence and other margins.

        Args:
            margins: A scalar law or a fit for each coordinate, of any families: a list in order,
                or a dict by name.

        Returns:
            A `CopulaLaw`.
        """
        return CopulaLaw(self, margins)
