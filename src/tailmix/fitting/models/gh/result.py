"""What a fit returns."""

from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tailmix.distributions.base.batch import along_first_axis, take
from tailmix.distributions.mixing.base import PointMass
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.families import Family
from tailmix.inputs.frames import Labels
from tailmix.numerics.backend.shapes import Shape
from tailmix.numerics.backend.tracing import has_values
from tailmix.text import text_table

_MOST_COLUMNS_SHOWN = 30


class Fit(eqx.Module):
    """A fitted law, with how the fit went. It is a pytree, so `vmap` gives a batch of fits.

    `fit[index]` is part of such a batch, by any NumPy index on `batch_shape`.
    """

    dist: Any
    log_likelihood: Array  # the weighted total
    status_code: Array
    steps: Array  # passes over the data
    observations: Array  # the total weight of the rows
    missing_cells: Array
    history: Array | None
    model: Family = eqx.field(static=True)
    columns: Labels = eqx.field(static=True)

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
    def family(self) -> str:
        return self.model.name

    @property
    def parameter_count(self) -> int:
        return self.model.parameter_count

    @property
    def status(self) -> Any:
        """A `Status`. When traced or batched, an integer array that compares equal to one."""
        code = self.status_code
        return Status(int(code)) if has_values(code) and not np.ndim(code) else code

    @property
    def converged(self) -> Any:
        """Whether `dist` is a maximum of the likelihood."""
        return self.status == int(Status.CONVERGED)

    @property
    def aic(self) -> Array:
        return 2 * self.parameter_count - 2 * self.log_likelihood

    @property
    def bic(self) -> Array:
        return self.parameter_count * jnp.log(self.observations) - 2 * self.log_likelihood

    def __repr__(self) -> str:
        if not has_values(self) or self.batch_shape:
            return f"Fit(family={self.family!r}, batch shape {self.batch_shape})"
        law, d = self.dist, self.model.d
        missing = f", {self.missing_cells:.0f} cells missing" if self.missing_cells else ""
        lines = [
            f"{self.family} fit to {self.observations:.10g} rows{missing}: {self.status} after "
            f"{self.steps} steps",
            f"log-likelihood {self.log_likelihood:.3f}   AIC {self.aic:.2f}   BIC {self.bic:.2f}   "
            f"parameters {self.parameter_count}",
        ]
        if not isinstance(law.mixing, PointMass):
            p, a, b = law.mixing._gig()
            dof = f"   (dof {-2 * p:.5g})" if a == 0 else ""
            lines.append(f"mixing law: p {p:.5g}   a {a:.5g}   b {b:.5g}{dof}")
        values = np.reshape([law.mu, law.gamma, law._diagonal()], (3, d)).T
        names = self.columns or (["x"] if self.model.scalar else [f"x[{i}]" for i in range(d)])
        rows = [[name, *row] for name, row in zip(names, values, strict=True)]
        lines += ["", text_table(["", "mu", "gamma", "dispersion"], rows[:_MOST_COLUMNS_SHOWN])]
        if d > _MOST_COLUMNS_SHOWN:
            lines.append(f"and {d - _MOST_COLUMNS_SHOWN} more columns")
        return "\n".join(lines)
