"""A copula joined to scalar laws of any families."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.law import compiled, law_of
from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.distributions.copula.base import Transformed
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.mixing.base import PointMass
from tailmix.inputs.checks import broadcast_shape
from tailmix.inputs.names import order_of
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.elementary import frozen, log_tail


class CopulaLaw(Transformed):
    """Scalar laws that a copula joins, as `Copula.with_margins` makes them.

    Args:
        copula: A `Copula` or its fit.
        margins: A scalar law or a fit for each coordinate: a list in order, or a dict by name.
    """

    copula: Any  # a `Copula`, whose module imports this one
    margins: tuple[ScalarLaw, ...]
    _inner_field: ClassVar[str] = "copula"

    def __init__(self, copula: Any, margins: Any) -> None:
        if not hasattr(copula := law_of(copula), "with_margins"):
            raise ValueError(f"copula must be a Copula, got {copula!r}")
        if hasattr(margins, "keys"):
            labels, laws = tuple(map(str, margins.keys())), [margins[key] for key in margins.keys()]  # noqa: SIM118
            if copula._column_names.candidates() == {None}:
                copula = copula.with_columns(labels)
            margins = [laws[place] for place in order_of(copula._column_names, labels, "margins")]
        self.copula, self.margins = copula, tuple(map(law_of, margins))
        if len(self.margins) != copula.dimension:
            raise ValueError(f"margins must hold {copula.dimension} laws, got {len(self.margins)}")
        for law in self.margins:
            if not isinstance(law, ScalarLaw) or law.event_shape or isinstance(law, PointMass):
                raise ValueError(f"each margin must be a scalar law with a density, got {law!r}")
        shapes = {f"margin {index}": law.batch_shape for index, law in enumerate(self.margins)}
        broadcast_shape(copula=copula.batch_shape, **shapes)

    def _leaf_ranks(self) -> list[int]:
        return [rank for law in (self.copula, *self.margins) for rank in law._leaf_ranks()]

    def _centred(self) -> MultivariateGH:
        return self.copula._centred()

    def _by_margin(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """function(margin, a column of each array). Margins of one family share one call."""
        shape = jnp.broadcast_shapes(self.batch_shape, *(x.shape[:-1] for x in arrays))
        laws = [law.broadcast_to(self.batch_shape) for law in self.margins]
        groups: dict[Any, list[int]] = {}
        for index, law in enumerate(laws):
            leaves, kind = jax.tree.flatten(law)
            groups.setdefault((kind, *map(np.shape, leaves)), []).append(index)
        results = []
        for places in groups.values():
            stack = functools.partial(jnp.stack, axis=len(self.batch_shape))
            batch = jax.tree.map(
                lambda *leaves, stack=stack: stack(leaves), *(laws[i] for i in places)
            )
            result = function(batch, *(x[..., np.array(places)] for x in arrays))
            results.append(jnp.broadcast_to(result, (*shape, len(places))))
        return jnp.concatenate(results, -1)[..., np.argsort(np.concatenate([*groups.values()]))]

    def _quantiles(self, x: Array) -> Array:
        """The points at which the copula's own law has the tails that the margins have at x."""
        tail, upper = _smaller_tail(self._by_margin(lambda law, x: law._log_odds_at(x), x))
        inside = jnp.isfinite(tail)
        value = self._centred()._margins()._tail_quantile(jnp.where(inside, tail, -1), upper)
        return jnp.where(inside, value, jnp.where(upper, -1, 1) * frozen(tail))

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        self._check_events(x)
        own = self._by_margin(lambda law, x: law.log_prob(x), x).sum(-1)
        quantiles = self._quantiles(x)
        finite = jnp.isfinite(quantiles)
        value = own + self.copula._log_prob_at(jnp.where(finite, quantiles, 1))
        return jnp.where(finite.all(-1) | jnp.isnan(own), value, -jnp.inf)

    def _draw(self, key: Array, shape: Shape) -> Array:
        law = self._centred()
        tails = _smaller_tail(law._margins()._log_odds_at(law._draw(key, shape)))
        return self._by_margin(lambda law, *tail: law._tail_quantile(*tail), *tails)

    @compiled
    def mean(self) -> Array:
        """The mean of each margin."""
        return self._by_margin(lambda law: law.mean())

    @compiled
    def variance(self) -> Array:
        """The variance of each margin."""
        return self._by_margin(lambda law: law.variance())


def _smaller_tail(log_odds: Array) -> tuple[Array, Array]:
    """Its logarithm, and whether it is the upper one."""
    upper = log_odds > 0
    return log_tail(log_odds, upper), upper
