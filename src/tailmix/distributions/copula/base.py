"""What a copula shares with a copula that has other margins."""

import abc

from jax import Array

from tailmix.distributions.base.composite import Composite
from tailmix.distributions.base.estimate import Estimate
from tailmix.distributions.base.law import compiled
from tailmix.distributions.gh.box import DEFAULT_POINTS, for_each_coordinate, probability_of_box
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.inputs.numbers import Numbers


class Transformed(Composite):
    """A multivariate GH law after an increasing map of each coordinate."""

    @abc.abstractmethod
    def _centred(self) -> MultivariateGH:
        """That law, with mu = 0."""

    @abc.abstractmethod
    def _quantiles(self, x: Array) -> Array:
        """The inverse of the maps."""

    def cdf(
        self,
        upper: Numbers,
        *,
        key: Array | None = None,
        points: int = DEFAULT_POINTS,
        error: bool = False,
    ) -> Array | Estimate:
        """The joint distribution function, as `MultivariateGH.cdf` computes it.

        Args:
            upper: Shape (..., d), broadcast with the batch; or one limit for all coordinates.
            key: Randomises the points. The default is always the same one.
            points: How many, a power of two. The error falls almost in proportion.
            error: Whether to return an `Estimate`, with the standard error.

        Returns:
            The probability that every coordinate is at most its limit.
        """
        return probability_of_box(self._centred(), None, self._limits(upper), key, points, error)

    @compiled
    def _limits(self, upper: Numbers) -> Array:
        return self._quantiles(for_each_coordinate(self._centred(), upper, "upper"))
