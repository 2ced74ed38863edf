"""Estimates with their covariance, and how they print."""

import math
import statistics
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.fitting.engine.curvature import moved_by, no_change
from tailmix.fitting.engine.model import Model, Point
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.gh.regression_fit import RegressionFit
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import has_values
from tailmix.numerics.linalg import matmul
from tailmix.text import text_table

_HALF_WIDTH = statistics.NormalDist().inv_cdf(0.975)  # of a 95% interval, in standard errors


class Listing(Protocol):
    """How the parameters of one kind of fit are listed. It must be hashable."""

    @property
    def note(self) -> str:
        """What to print under the table."""
        ...

    def names(self, fit: Fit) -> tuple[str, ...]: ...

    def coordinates(self, point: Point) -> np.ndarray:
        """The flat local coordinates that may move."""
        ...

    def fields_at(self, model: Any, point: Point) -> dict[str, Any]:
        """`dist`, and any other fields of the fit that depend on the point."""
        ...


class Inference(eqx.Module):
    """Estimates of a fit's parameters, in the order of `names`.

    `inference["gamma"]` is the estimate and standard error of one parameter, and
    `inference["coefficients"]` those of all a regression's coefficients. What the family or the
    gauge fixes has a standard error of zero. Where a or b is on its boundary, the curvature says
    nothing of how far the truth may be from it, and every standard error is NaN.

    Attributes:
        estimates: Shape (k,).
        covariance: Shape (k, k).
        on_boundary: Shape (k,), true for an a or b that is zero.
    """

    estimates: Array
    covariance: Array
    on_boundary: Array
    _fit: Fit
    _model: Model  # which starts at the maximum
    _local_covariance: Array  # of the listing's coordinates
    _listing: Listing = eqx.field(static=True)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, such as "mu[gold]", "dispersion[oil, gold]" and "coefficients[rate]"."""
        return self._listing.names(self._fit)

    @property
    def standard_errors(self) -> Array:
        """The square roots of the diagonal of `covariance`."""
        return jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1))

    @in_default_settings
    def of(
        self, function: Callable[[Any], Numbers], covariates: Numbers = None
    ) -> tuple[Array, Array]:
        """The standard error of any function of the law, by the delta method.

        Args:
            function: From a law to a number or an array. JAX must be able to differentiate it.
            covariates: For a regression, where to predict the law that the function is given.

        Returns:
            Its estimate and its standard error, each of that shape.

        Example:
            >>> x = tm.GH.normal(0.0, 1.0).sample(jax.random.key(0), 400)
            >>> mean, error = tm.inference(tm.fit(x, "normal"), x).of(lambda law: law.mean())
            >>> print(f"{20 * error / x.std():.3f}")
            1.000
        """
        if self.estimates.ndim > 1:
            raise ValueError("this is a batch of inferences; use vmap to call `of` on each")
        if isinstance(self._fit, RegressionFit) == (covariates is None):
            raise ValueError("`of` needs covariates for a regression, and takes none otherwise")

        def value(change: Array) -> tuple[Array, Array]:
            fit: Any = self._fit._with(**_moved_fields(self._model, change, self._listing))
            law = fit.dist if covariates is None else fit.predict(covariates)
            return (result := jnp.asarray(function(law._with_names(fit._names)))), result

        zero = jnp.zeros_like(self._local_covariance[0])
        many = covariates is not None and np.ndim(covariates) > 0 and len(covariates) > len(zero)
        slopes, estimate = (jax.jacfwd if many else jax.jacrev)(value, has_aux=True)(zero)
        variance = (matmul(slopes, self._local_covariance) * slopes).sum(-1)
        return estimate, jnp.where(jnp.isfinite(estimate), jnp.sqrt(variance), jnp.nan)

    def __getitem__(self, name: str) -> tuple[Array, Array]:
        fit = self._fit
        fit._names.candidates()  # which tells a trace that it depends on them
        if isinstance(fit, RegressionFit):
            fit._covariate_names.candidates()
            if name == "coefficients":
                shape = fit.coefficients.shape
                count = math.prod(shape[len(fit.batch_shape) :])
                errors = self.standard_errors[..., :count]
                return self.estimates[..., :count].reshape(shape), errors.reshape(shape)
        if name not in (names := self.names):
            raise KeyError(f"{name!r} is not one of {names}")
        index = names.index(name)
        return self.estimates[..., index], self.standard_errors[..., index]

    def __repr__(self) -> str:
        if not has_values(self) or self.estimates.ndim > 1:
            return f"Inference(names={self.names})"
        columns = map(np.asarray, (self.estimates, self.standard_errors, self.on_boundary))
        rows = [
            (name, value, "on boundary" if edge else "fixed" if error == 0 else error)
            for name, value, error, edge in zip(self.names, *columns, strict=True)
        ]
        parts = []
        if isinstance(fit := self._fit, RegressionFit):
            count, d = fit.coefficients.size, fit.dist.dimension
            tests = _tests_of_zero([*rows[count : count + d], *rows[:count]])
            parts, rows = [f"{fit._headline()}\n\n{tests}\n"], rows[count + d :]
        parts += [text_table(("", "estimate", "standard error"), rows), self._listing.note]
        if self.on_boundary.any():
            edge = "'skew_t'" if self.on_boundary[-2] else "'vg'"
            parts.append(
                "A fit on the boundary has no standard errors, as they would be far too small. "
                f"Bootstrap it, or fit {edge} if the boundary is known to hold."
            )
        return "\n".join(filter(None, parts))


def _tests_of_zero(rows: list[tuple[str, float, float | str]]) -> str:
    """The table of a regression's intercepts and coefficients."""

    def row(name: str, value: float, error: float | str) -> list:
        kind, _, label = name.partition("[")
        label = f"intercept{name.removeprefix('mu')}" if kind == "mu" else label[:-1]
        if isinstance(error, str):
            return [label, value, error, "", "", "", ""]
        z, reach = value / error, _HALF_WIDTH * error
        p_value = math.erfc(abs(z) / math.sqrt(2))
        return [label, value, error, f"{z:.3f}", f"{p_value:.3f}", value - reach, value + reach]

    header = "", "coef", "std err", "z", "P>|z|", "[0.025", "0.975]"
    return text_table(header, [row(*entry) for entry in rows])


@jax.jit(static_argnums=2)
def _moved_fields(model: Model, change: Array, listing: Listing) -> dict[str, Any]:
    whole = no_change(model.start).at[listing.coordinates(model.start)].set(change)
    return listing.fields_at(model, moved_by(model, model.start, whole))
