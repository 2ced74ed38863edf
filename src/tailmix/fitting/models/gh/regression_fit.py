"""What a regression returns."""

from typing import NoReturn

import jax
import numpy as np
from jax import Array

from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.fitting.data.covariates import check_finite
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.frames import Labels, series_name
from tailmix.inputs.names import Names, coordinate_labels, matched
from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import is_traced
from tailmix.numerics.linalg import matmul
from tailmix.text import text_table


class RegressionFit(Fit):
    """A `Fit` with covariates z: the law of a row is `dist` shifted by z @ coefficients.

    So the intercept is `dist.mu`. In a skewed law that is not the mean, which is `dist.mean()`.

    Attributes:
        coefficients: Shape (k,) for a scalar response, and (k, d) for a vector.
    """

    coefficients: Array
    # Predictions are made from here, since the intercept may be far outside the data.
    _origin: Array
    _mu_at_origin: Array
    _covariate_names: Names

    @property
    def covariates(self) -> Labels | None:
        """The names of the covariates, if they had any."""
        return self._covariate_names.value

    @in_default_settings
    def predict(self, covariates: Numbers) -> NormalMixture:
        """The law of the response at given covariates.

        Args:
            covariates: Shape (..., k), or (n,) if there is one covariate. Frames, dicts and a row
                of a frame are matched by name.

        Returns:
            A batch of laws, one for each row. Their `mean()` is the point forecast.

        Example:
            >>> z = jax.random.normal(jax.random.key(1), (500, 2))
            >>> y = 2 * z[:, 0] + tm.GH.student_t(0.0, 1e-4, 4.0).sample(jax.random.key(0), 500)
            >>> print(f"{tm.fit(y, 't', covariates=z).predict([3.0, 1.0]).mu:.1f}")
            6.0
        """
        if self.batch_shape:
            raise ValueError("this is a batch of fits; use vmap or fit[i] to predict from each")
        z, origin = self._read_covariates(covariates), self._origin
        centred = z - (origin if is_traced(z, origin) else np.asarray(origin))
        law = _shifted(self.dist._unnamed(), self._mu_at_origin, centred, self.coefficients)
        return law._with_names(self.dist._column_names)

    def _read_covariates(self, covariates: Numbers) -> Array | np.ndarray:
        names, k = self._covariate_names, len(self._origin)
        is_series = hasattr(covariates, "iloc") and np.ndim(covariates) == 1
        is_column = k == 1 and is_series and coordinate_labels(covariates) != names.value
        if is_column or names.candidates() == {None}:
            z, labelled = as_numbers(covariates, "covariates"), False
        else:
            z, labelled = matched(names, covariates, "covariates"), coordinate_labels(covariates)
        if is_column and names.value and series_name(covariates) not in (None, *names.value):
            raise ValueError(f"covariates is {series_name(covariates)!r}, not {names.value[0]!r}")
        z = z if isinstance(z, jax.Array) else np.asarray(z)
        z = z[..., None] if k == 1 and z.ndim < 2 and not labelled else z
        if z.shape[-1:] != (k,):
            raise ValueError(f"covariates must have shape (..., {k}), got {z.shape}")
        if z.size:
            check_finite(z, names.value)
        return z

    def _law(self) -> NoReturn:
        raise ValueError(
            "a regression has a law for each row: pass fit.predict(covariates), or fit.dist for "
            "the law where all covariates are zero"
        )

    def _describe(self) -> str:
        table = np.vstack(
            [np.ravel(self.dist.mu), np.reshape(self.coefficients, (-1, self.dist.dimension))]
        )
        labels = ["intercept", *covariate_labels(self.covariates, len(self._origin))]
        responses = self.columns or [f"x[{i}]" for i in range(table.shape[1])]
        header = ["coef", *responses] if self.dist.event_shape else ["", "coef"]
        rows = [[label, *row] for label, row in zip(labels, table, strict=True)]
        return (
            f"\n{text_table(header, rows)}\nFor standard errors, print tm.inference(fit, x, "
            f"covariates=z).\n\nWhere all covariates are zero:\n{super()._describe()}"
        )


def covariate_labels(names: Labels | None, k: int) -> Labels:
    return names or tuple(f"z{index}" for index in range(k))


@jax.jit
def _shifted(law: NormalMixture, mu: Array, z: Array, coefficients: Array) -> NormalMixture:
    shift = matmul(z.astype(coefficients.dtype), coefficients)
    return law._unchecked(mu + shift, law._gamma, law.dispersion, law.mixing)
