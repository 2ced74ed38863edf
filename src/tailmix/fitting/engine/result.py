"""What a fit returns."""

from collections.abc import Iterator
from typing import Any, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.batch import along_first_axis, take
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.inputs.frames import Labels
from tailmix.inputs.names import UNNAMED, Names
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import has_values

# Weights that are typically below this have been normalised, and no longer count rows.
_LEAST_TYPICAL_WEIGHT = 0.1


class Description(Protocol):
    """What a result needs to know of its model, apart from any values. It must be hashable."""

    @property
    def name(self) -> str: ...

    @property
    def parameter_count(self) -> int: ...

    def describe(self, law: Any, columns: Labels | None) -> str:
        """The fitted law, for people to read."""
        ...


class Fit(eqx.Module):
    """A fitted law, with how the fit went. It is a pytree, so `vmap` gives a batch of fits.

    `fit[index]` is part of such a batch, by any NumPy index on `batch_shape`.

    Attributes:
        dist: The fitted law.
        log_likelihood: The weighted total over the rows, without any prior.
        status_code: `status` as an integer array.
        steps: How many passes over the data were made.
        observations: The total weight of the rows that hold any value.
        missing_cells: How many cells are NaN, in rows that have any weight.
        history: The objective after each pass, if it was asked for.
        model: Which family was fitted, and what was held fixed.
    """

    dist: Any
    log_likelihood: Array
    status_code: Array
    steps: Array
    observations: Array
    missing_cells: Array
    history: Array | None
    _typical_weight: Array  # the weighted mean of the weights
    _fingerprint: Array  # statistics of the data, and below them their rounding; NaN if unknown
    _names: Names
    model: Description = eqx.field(static=True)

    __getattribute__ = object.__getattribute__  # as in `Record`

    @property
    def batch_shape(self) -> Shape:
        """The shape of a batch of fits; () for one."""
        return np.shape(self.status_code)

    def __getitem__(self, index: Any) -> Self:
        batch = self.batch_shape
        return take(self, [batch] * len(jax.tree.leaves(self)), batch, index)

    def __iter__(self) -> Iterator[Self]:
        return along_first_axis(self, self.batch_shape)

    @property
    def columns(self) -> Labels | None:
        """The names of the data's columns, if it had any."""
        return self._names.value

    @property
    def family(self) -> str:
        """The name of the family, as it was passed to `fit`."""
        return self.model.name

    @property
    def parameter_count(self) -> int:
        """The number of free parameters, less those that the law of the data does not depend on."""
        return self.model.parameter_count

    @property
    def status(self) -> Status | Array:
        """A `Status`. When traced or batched, an integer array that compares equal to one."""
        code = self.status_code
        return Status(int(code)) if has_values(code) and not np.ndim(code) else code

    @property
    def converged(self) -> bool | Array:
        """Whether `dist` is a maximum of the likelihood."""
        return self.status == int(Status.CONVERGED)

    @property
    def usable(self) -> bool | Array:
        """Whether the likelihood is bounded at `dist`, so that it can be used and compared."""
        return is_usable(self.status)

    @property
    def aic(self) -> Array:
        """Akaike's criterion, 2 k - 2 log L. Lower is better."""
        return self._if_weights_count_rows(2 * (self.parameter_count - self.log_likelihood), "AIC")

    @property
    def bic(self) -> Array:
        """Schwarz's criterion, k log n - 2 log L. Lower is better."""
        penalty = self.parameter_count * jnp.log(self.observations)
        return self._if_weights_count_rows(penalty - 2 * self.log_likelihood, "BIC")

    def _weights_count_rows(self) -> Any:
        weight, total = self._typical_weight, self.observations
        if has_values((weight, total)):
            weight, total = np.asarray(weight), np.asarray(total)
        return ~((weight < _LEAST_TYPICAL_WEIGHT) | (total < 2) & (total > 0))

    def _if_weights_count_rows(self, value: Array, purpose: str) -> Array:
        """The value; or an error for one fit, and NaN for one that is traced or in a batch."""
        counts = self._weights_count_rows()
        if has_values(self.observations) and not self.batch_shape:
            if counts:
                return value
            raise ValueError(
                f"{purpose} needs weights that count observations, but these sum to only "
                f"{self.observations:.3g}. Rescale them to sum to the number of rows."
            )
        return jnp.where(counts, value, jnp.nan)

    def _has_data_of(self, other: "Fit") -> Array:
        """Whether both were fitted to the same rows and weights, as far as rounding can show."""
        one, two = self._fingerprint, other._fingerprint
        gap, rounding = jnp.abs(one - two)[..., 0, :], (one + two)[..., 1, :]
        same_weight = jnp.isclose(self.observations, other.observations, rtol=1e-5, atol=0)
        return same_weight & ~(gap > rounding).any(-1)

    def __repr__(self) -> str:
        if not has_values(self):
            return f"Fit(family={self.family!r}, batch shape {self.batch_shape})"
        if self.batch_shape:
            codes, counts = np.unique(self.status_code, return_counts=True)
            listed = ", ".join(f"{n} {Status(code)}" for code, n in zip(codes, counts, strict=True))
            return f"{self.family} fits of batch shape {self.batch_shape}: {listed}"
        return f"{self._headline()}\n{self._describe()}"

    def _headline(self) -> str:
        missing = f", {self.missing_cells:.0f} cells missing" if self.missing_cells else ""
        criteria = "no AIC or BIC, as the weights do not count rows"
        if self._weights_count_rows():
            criteria = f"AIC {self.aic:.2f}   BIC {self.bic:.2f}"
        return (
            f"{self.family} fit to {self.observations:.10g} rows{missing}: {self.status} after "
            f"{self.steps} steps\nlog-likelihood {self.log_likelihood:.3f}   {criteria}   "
            f"parameters {self.parameter_count}"
        )

    def _describe(self) -> str:
        return self.model.describe(self.dist, self.columns)

    def _law(self) -> Any:
        """What a function that takes a law is to use."""
        return self.dist

    def _with(self, **fields: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **fields)
        return changed

    def _with_columns(self, columns: Labels | None) -> Self:
        names = UNNAMED if columns is None else Names(columns)
        return self._with(dist=self.dist._with_names(names), _names=names)
