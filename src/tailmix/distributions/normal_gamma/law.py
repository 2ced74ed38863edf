"""The Normal-gamma law: the conjugate prior for the mean and precision of normal data."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.exponential_family import ExponentialFamily
from tailmix.distributions.base.law import compiled
from tailmix.distributions.base.record import parameter
from tailmix.distributions.base.sample import average, sample_weights, without_unweighted
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.special_cases import Gamma, InverseGamma
from tailmix.distributions.normal_gamma.observations import (
    SampleMoments,
    sample_moments,
    zero_if_unweighted,
)
from tailmix.inputs.checks import (
    Constraint,
    broadcast_shape,
    coordinate_vector,
    finite,
    non_negative,
    positive,
    require,
)
from tailmix.inputs.frames import Labels, column_labels
from tailmix.inputs.names import UNNAMED, Names, checked_labels, order_of
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics import compensated
from tailmix.numerics.backend.placement import jit_on_any_mesh
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.bessel.stirling import gamma_shape
from tailmix.numerics.elementary import common_float, frozen

_at_least_minus_one = Constraint("finite and at least -1", lambda x: (x >= -1) & (x < np.inf))


class NormalGamma(ExponentialFamily):
    """The precision is Gamma(dof / 2, dof variance / 2), and given it the mean is normal about
    `location` with kappa times that precision.

    An event is a vector (mean, precision) along the last axis. Coordinates are vectors for the
    statistics (log precision, precision, precision mean, precision mean^2). The law is stored by
    sum_of_squares = dof variance, which improper priors also have.

    Args:
        location: The prior guess at the mean.
        kappa: How many observations that guess is worth, not negative.
        dof: How many observations the guess at the variance is worth.
        variance: That guess: the reciprocal of the mean precision.
    """

    location: Array = parameter(finite)
    kappa: Array = parameter(non_negative)
    dof: Array = parameter(_at_least_minus_one)
    sum_of_squares: Array = parameter(non_negative)
    # What rounding has lost from those four, along a last axis. The next update adds it back, or
    # the small steps of a long stream would vanish.
    _lost: Array
    _names: Names  # of the groups along the last batch axis

    def __init__(self, location: Numbers, kappa: Numbers, dof: Numbers, variance: Numbers) -> None:
        self._names = UNNAMED
        self._store(location=location, kappa=kappa, dof=dof)
        variance = non_negative(variance, "variance")
        others = jnp.broadcast_shapes(self.location.shape, self.kappa.shape, self.dof.shape)
        batch = broadcast_shape(variance=variance.shape, others=others)
        self.sum_of_squares = self.dof * variance
        require(self.sum_of_squares >= 0, "dof must not be negative unless variance is zero")
        self._lost = _nothing_lost(batch, self.location, self.kappa, self.sum_of_squares)

    @classmethod
    def _from_parameters(cls, *values: Array) -> Self:
        """From (location, kappa, dof, sum_of_squares), without checks."""
        batch = jnp.broadcast_shapes(*map(np.shape, values))
        return cls._unchecked(*values, _nothing_lost(batch, *values), UNNAMED)

    def _moved(self, name: str, change: Array) -> Array:
        return super()._moved(
            name, change * jnp.sqrt(self.variance) if name == "location" else change
        )

    @property
    def columns(self) -> Labels | None:
        """The names of the groups along the last batch axis, after an update with a frame."""
        return self._names.value

    def with_columns(self, columns: Iterable[Any] | None) -> Self:
        """The same laws with other names.

        Args:
            columns: One name for each law along the last batch axis; or None, to match by position.

        Returns:
            Laws that match the columns of a frame to these names.
        """
        return self._with_names(Names(checked_labels(columns, (1, *self.batch_shape)[-1])))

    def __getitem__(self, index: Any) -> Self:
        return super().__getitem__(index)._unnamed()

    def _in_order_of(self, labels: Labels | None) -> Self:
        """These laws without names, and in the order of some columns if both have names."""
        order = [] if labels is None else order_of(self._names, labels, "x")
        return self._unnamed() if order == sorted(order) else self[..., np.argsort(order)]

    def _leaf_ranks(self) -> list[int]:
        return [0, 0, 0, 0, 1]

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PARAMETERS}

    def _replaced(self, **changes: Any) -> Self:
        """A new `dof` keeps the variance, as it would in the constructor."""
        squares = changes.pop("sum_of_squares", None)
        if squares is None and not changes.keys() & {"dof", "variance"}:
            squares = self.sum_of_squares
        if "variance" not in changes:
            changes["variance"] = 0.0 if squares is not None else self.variance
        kept = {"location": self.location, "kappa": self.kappa, "dof": self.dof}
        law = type(self)(**kept | changes)
        squares = law.sum_of_squares if squares is None else non_negative(squares, "sum_of_squares")
        law = self._from_parameters(law.location, law.kappa, law.dof, squares)
        return law._with_names(self._names) if law.batch_shape == self.batch_shape else law

    @classmethod
    def noninformative(cls) -> Self:
        """The improper prior kappa = dof = 0. After n observations it has n degrees of freedom."""
        return cls(0.0, 0.0, 0.0, 0.0)

    @classmethod
    def eurocode(cls) -> Self:
        """The improper prior of EN 1990 Table D1: n observations give n - 1 degrees of freedom."""
        return cls(0.0, 0.0, -1.0, 0.0)

    @classmethod
    def from_alpha_beta(
        cls, location: Numbers, kappa: Numbers, alpha: Numbers, beta: Numbers
    ) -> Self:
        """From the gamma law of the precision.

        Args:
            location: The prior guess at the mean.
            kappa: How many observations that guess is worth, not negative.
            alpha: The shape of the precision, above zero.
            beta: Its rate, above zero.

        Returns:
            The law with dof = 2 alpha and variance = beta / alpha.
        """
        alpha, beta = positive(alpha, "alpha"), positive(beta, "beta")
        return cls(location, kappa, 2 * alpha, beta / alpha)

    @classmethod
    def from_jcss(cls, m: Numbers, n: Numbers, s: Numbers, v: Numbers) -> Self:
        """From the parameters of the JCSS model code.

        Args:
            m: The prior mean m'.
            n: The observations n' that it is worth.
            s: The prior standard deviation s'.
            v: Its degrees of freedom v'.

        Returns:
            The law. With n = 0 the first test adds no degree of freedom.
        """
        n, s, v = non_negative(n, "n"), non_negative(s, "s"), non_negative(v, "v")
        law = cls(m, n, v, s * abs(s))
        return cls._from_parameters(law.location, n, v - (n == 0), law.sum_of_squares)

    def to_jcss(self) -> tuple[Array, Array, Array, Array]:
        """(m, n, s, v)."""
        v = self.dof + (self.kappa == 0)
        return self.location, self.kappa, jnp.sqrt(self.sum_of_squares / jnp.where(v > 0, v, 1)), v

    @property
    def variance(self) -> Array:
        """The parameter: the reciprocal of the mean precision. For moments, see `covariance`."""
        return self.sum_of_squares / jnp.where(self.sum_of_squares == 0, 1, self.dof)

    @property
    def alpha(self) -> Array:
        """The shape of the precision."""
        return self.dof / 2

    @property
    def beta(self) -> Array:
        """The rate of the precision."""
        return self.sum_of_squares / 2

    @property
    def event_shape(self) -> Shape:
        return (2,)

    def _is_proper(self) -> Array:
        return (self.kappa > 0) & (self.dof > 0) & (self.sum_of_squares > 0)

    def _check_proper(self) -> None:
        if is_traced(self):
            return
        kappa, dof, squares = np.broadcast_arrays(self.kappa, self.dof, self.sum_of_squares)
        needed = np.maximum(np.floor(1 - dof), (kappa == 0) * (1 + (squares == 0)))
        if (most := int(needed.max(initial=0))) > 0:
            raise ValueError(
                f"the law is still improper: it needs {most} more observation{'s' * (most > 1)}"
            )
        require(
            squares != 0,
            "the law is still improper: the data have no spread, so it needs 1 more observation, "
            "with a different value",
        )

    def update(self, x: Numbers, weights: Numbers = None) -> Self:
        """The posterior after some observations.

        Args:
            x: Observations along the last axis, with groups along the others. The groups of a frame
                or a dict are its columns.
            weights: How many observations each counts for. One of weight zero may hold any value.

        Returns:
            A law for each group.

        Example:
            >>> print(tm.NormalGamma(0.0, 1.0, 2.0, 1.0).update([2.0, 4.0]).location)
            2.0
        """
        labels, names = column_labels(x), self._names
        law = self._in_order_of(labels)._updated(sample_moments(x, weights))
        if labels is None:
            return law._with_names(names)
        if names.candidates() == {None}:
            return law._with_names(Names(labels))
        return law[..., order_of(names, labels, "x")]._with_names(names)

    def update_from_summary(self, n: Numbers, mean: Numbers, variance: Numbers) -> Self:
        """The posterior after observations of which only a summary is known.

        Args:
            n: Their number.
            mean: Their mean.
            variance: Their variance, with the divisor n and not n - 1.

        Returns:
            A law for each element of the broadcast arguments.
        """
        n = non_negative(n, "n")
        mean = finite(zero_if_unweighted(as_numbers(mean, "mean"), n), "mean")
        variance = non_negative(zero_if_unweighted(as_numbers(variance, "variance"), n), "variance")
        moments = SampleMoments(n, mean, jnp.where(variance < 0, jnp.nan, n * variance))
        return self._unnamed()._updated(moments)._with_names(self._names)

    @jit_on_any_mesh
    def _updated(self, data: SampleMoments) -> Self:
        self, (n, mean, squares) = common_float((self, data))
        n = jnp.where(n < 0, jnp.nan, n)
        lost = list(jnp.moveaxis(frozen(self._lost), -1, 0))
        total = jnp.where(self.kappa + n == 0, 1, self.kappa + n)
        gap = (mean - self.location) - lost[0]
        # Stepping from the heavier side leaves no trace of a location that has no weight.
        from_data = n > self.kappa
        start, lost[0] = choose(from_data, (mean, 0), (self.location, lost[0]))
        step = jnp.where(from_data, -self.kappa, n) / total * gap
        squares += self.kappa * (n / total) * gap * gap
        values, lost = compensated.add(
            ([start, self.kappa, self.dof, self.sum_of_squares], lost), [step, n, n, squares]
        )
        return self._unchecked(*jnp.broadcast_arrays(*values), _stack(*lost), UNNAMED)

    def log_marginal_likelihood(self, x: Numbers, weights: Numbers = None) -> Array:
        """The log density of the observations, with the mean and precision integrated out.

        Args:
            x: Observations along the last axis, with groups along the others. The groups of a frame
                or a dict are its columns.
            weights: How many observations each counts for. One of weight zero may hold any value.

        Returns:
            A value for each group.
        """
        self._check_proper()
        return self._in_order_of(column_labels(x))._evidence(sample_moments(x, weights))

    @jit_on_any_mesh
    def _evidence(self, data: SampleMoments) -> Array:
        """Bayes' rule at one point, where unlike a ratio of gamma functions it does not cancel."""
        posterior = self._updated(data)
        point = frozen(posterior._typical())
        mean, precision = jnp.moveaxis(point, -1, 0)
        misfit = data.sum_of_squares + data.count * jnp.square(data.mean - mean)
        likelihood = (data.count * jnp.log(precision / (2 * math.pi)) - precision * misfit) / 2
        return likelihood + self.log_prob(point) - posterior.log_prob(point)

    @compiled
    def precision_marginal(self) -> Gamma:
        """The gamma law of the precision."""
        return Gamma._unchecked(self._shape_of_precision(), self.beta)

    @compiled
    def variance_marginal(self) -> InverseGamma:
        """The inverse gamma law of its reciprocal."""
        return InverseGamma._unchecked(self._shape_of_precision(), self.beta)

    def _shape_of_precision(self) -> Array:
        """alpha for each law of the batch, or NaN."""
        return jnp.broadcast_to(jnp.where(self._is_proper(), self.alpha, jnp.nan), self.batch_shape)

    @compiled
    def mean_marginal(self) -> GH:
        """A Student t law."""
        return self._student(1 / self.kappa)

    @compiled
    def predictive(self) -> GH:
        """The Student t law of the next observation."""
        return self._student(1 + 1 / self.kappa)

    def _student(self, factor: Array) -> GH:
        dispersion = jnp.where(self._is_proper(), self.variance * factor, jnp.nan)
        return GH.student_t(self.location, dispersion, self.dof)

    @compiled
    def log_prob(self, x: Numbers) -> Array:
        mean, precision = jnp.moveaxis(coordinate_vector(x, "x", "mean", "precision"), -1, 0)
        root = self._root_precision(
            jnp.where((precision > 0) & (precision < jnp.inf), precision, 1)
        )
        score = root * (mean - self.location)
        normal = jnp.log(root) - (math.log(2 * math.pi) + score * score) / 2
        return normal + self.precision_marginal().log_prob(jnp.where(precision == 0, -1, precision))

    def _root_precision(self, precision: Array) -> Array:
        """One over the standard deviation of the mean. The plain product could underflow."""
        return jnp.sqrt(self.kappa) * jnp.sqrt(precision)

    def _draw(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        precision = self.precision_marginal()._draw(first, shape)
        noise = jax.random.normal(second, shape, precision.dtype)
        return _stack(self.location + noise / self._root_precision(precision), precision)

    @compiled
    def mean(self) -> Array:
        """The expected (mean, precision). The first is NaN unless dof > 1."""
        mean = jnp.where(self._is_proper() & (self.dof > 1), self.location, jnp.nan)
        return _stack(mean, self.precision_marginal().shape / self.beta)

    @compiled
    def covariance(self) -> Array:
        """Of (mean, precision), which are uncorrelated. The first entry is inf unless dof > 2."""
        of_mean = self.sum_of_squares / self.kappa / jnp.where(self.dof > 2, self.dof - 2, 1)
        between = 0 * self.mean()[..., 0]
        of_mean = jnp.where(self.dof > 2, of_mean + between, jnp.inf)
        of_precision = self.precision_marginal().shape / self.beta / self.beta
        return jnp.stack([_stack(of_mean, between), _stack(between, of_precision)], axis=-1)

    @compiled
    def natural(self) -> Array:
        pull = self.kappa * self.location
        return _stack(
            self.alpha - 0.5, -self.beta - pull * self.location / 2, pull, -self.kappa / 2
        )

    @compiled
    def expectation(self) -> Array:
        log, _, mean = jnp.moveaxis(self.precision_marginal().expectation(), -1, 0)
        return _stack(log, mean, mean * self.location, mean * self.location**2 + 1 / self.kappa)

    @compiled
    def log_partition(self) -> Array:
        return self.precision_marginal().log_partition() - jnp.log(self.kappa) / 2

    def log_base_measure(self, x: Numbers) -> Array:
        precision = coordinate_vector(x, "x", "mean", "precision")[..., 1]
        return jnp.where(precision > 0, -math.log(2 * math.pi) / 2, -jnp.inf)

    @classmethod
    def sufficient_statistics(cls, x: Numbers) -> Array:
        mean, precision = jnp.moveaxis(coordinate_vector(x, "x", "mean", "precision"), -1, 0)
        return _stack(jnp.log(precision), precision, precision * mean, precision * mean * mean)

    @classmethod
    def from_natural(cls, theta: Numbers) -> Self:
        first, second, pull, last = jnp.moveaxis(
            coordinate_vector(theta, "theta", *_STATISTICS), -1, 0
        )
        location = -pull / (2 * last)
        law = cls._from_parameters(
            location, -2 * last, 2 * first + 1, -2 * second - pull * location
        )
        require(
            law._is_proper(),
            "theta is outside the domain: it must give kappa, dof and variance > 0",
        )
        return law

    @classmethod
    def from_expectation(cls, eta: Numbers) -> Self:
        log, mean, first, second = jnp.moveaxis(coordinate_vector(eta, "eta", *_STATISTICS), -1, 0)
        gap, location = jnp.log(mean) - log, first / mean
        require(gap > 0, "no law has eta1 >= log eta2")
        require(second > first * location, "no law has eta2 * eta4 <= eta3^2")
        dof = 2 * gamma_shape(jnp.where(gap > 0, gap, jnp.nan))
        return cls._from_parameters(location, 1 / (second - first * location), dof, dof / mean)

    @classmethod
    def maximum_likelihood(cls, x: Numbers, weights: Numbers = None) -> Self:
        """The fit to a sample of means and precisions.

        Args:
            x: Shape (n, ..., 2), with (mean, precision) along the last axis.
            weights: Shape (n,). A row of no weight is left out, and so is one that is all NaN.

        Returns:
            The law of highest likelihood.
        """
        x = coordinate_vector(x, "x", "mean", "precision")
        weights = sample_weights(x[..., 0], weights)
        mean, precision = jnp.moveaxis(without_unweighted(x, weights), -1, 0)
        marginal, centre = Gamma.maximum_likelihood(precision, weights), average(mean, weights)
        shift = average(precision * (mean - centre), weights) / average(precision, weights)
        kappa = 1 / average(precision * jnp.square(mean - centre - shift), weights)
        require(jnp.isfinite(kappa), "the means in x must be finite, and not all equal")
        return cls._from_parameters(centre + shift, kappa, 2 * marginal.shape, 2 * marginal.rate)

    def _log_power_integral(self, power: Array | float) -> Array:
        """Integrating the mean out leaves a power of the precision."""
        normal = (1 - power) * jnp.log(2 * math.pi / self.kappa) - jnp.log(power)
        return normal / 2 + self.precision_marginal()._log_power_integral(power, (power - 1) / 2)

    def _typical(self) -> Array:
        return _stack(self.location, 1 / self.variance)

    def _standardised(self, reference: Any) -> ExponentialFamily:
        location = self.location - frozen(reference.location)
        return self._from_parameters(location, self.kappa, self.dof, self.sum_of_squares)

    def _minimal(self) -> tuple[Array, Callable[[Array], ExponentialFamily]]:
        return self.natural(), self.from_natural


def _nothing_lost(batch: Shape, *values: Array) -> Array:
    """Zeros in the type of the values, which stays weak if theirs is."""
    return jnp.full((*batch, len(_PARAMETERS)), 0.0, _strong_type(values))


def _strong_type(values: tuple[Array, ...]) -> np.dtype | None:
    weak = all(jax.typeof(value).weak_type for value in values)
    return None if weak else jnp.result_type(*values)


_PARAMETERS = "location", "kappa", "dof", "sum_of_squares"
_STATISTICS = "log precision", "precision", "precision mean", "precision mean^2"


def _stack(*values: Array) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*values), axis=-1)
