"""The objective as a differentiable function, and what its curvature gives: the derivative of a
maximum with respect to the data, and the gain that remains."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from tailmix.fitting.data.rows import Rows
from tailmix.fitting.models.gh.e_step import Model, e_step
from tailmix.fitting.models.gh.parameters import Freedom, Parameters
from tailmix.fitting.models.gh.shrinkage import Shrinkage
from tailmix.numerics.elementary import epsilon, frozen


def log_likelihood(rows: Rows, point: Parameters, freedom: Freedom) -> Array:
    model = Model.at(point, freedom, degree=0)
    return rows.total(e_step, model, missing=rows.missing).log_likelihood


def held_on_boundary(point: Parameters, freedom: Freedom) -> Freedom:
    """A maximum with a = 0 or b = 0 stays there when the data change a little."""
    edge = jnp.where(point.shape[1] == 0, jnp.sign(point.shape[0]), 0)
    return freedom._replace(edge=edge.astype(freedom.edge.dtype))


def in_chart(
    rows: Rows, point: Parameters, freedom: Freedom, shrinkage: Shrinkage | None = None
) -> tuple[Callable[[Array], Array], Callable[[Array], Parameters], Array]:
    """The objective and the point as functions of a flat change about `point`, and no change."""
    flat, unflatten = ravel_pytree(point)

    def move(change: Array) -> Parameters:
        return point.moved(unflatten(change), freedom)

    def objective(change: Array) -> Array:
        value = log_likelihood(rows, move(change), freedom)
        if shrinkage is None:
            return value
        return value + shrinkage.log_prior(Model.at(move(change), freedom, degree=0))

    return objective, move, jnp.zeros_like(flat)


def solve_curvature(hessian: Callable[[Array], Array], right: Array) -> Array:
    """H^-1 right. Directions that change nothing are in the null space, which CG never enters."""
    from jax.scipy.sparse.linalg import cg  # slow to import, and an eager fit does not need it

    tolerance, most = epsilon(right) ** 0.7, min(20 * right.size, 2000)

    def solve(operator: Callable[[Array], Array], right: Array) -> Array:
        return -cg(lambda x: -operator(x), right, tol=tolerance, maxiter=most)[0]

    # JAX 0.10 cannot transpose `cg` itself inside `custom_root`.
    return lax.custom_linear_solve(hessian, right, solve, symmetric=True)


def remaining_gain(objective: Callable[[Array], Array], change: Array) -> Array:
    """What a Newton step from `change` would gain; inf where the objective is not concave."""
    gradient, hessian = jax.linearize(jax.grad(objective), change)
    gain = -(gradient * solve_curvature(hessian, gradient)).sum() / 2
    return jnp.where(gain >= 0, gain, jnp.inf)


def differentiable_maximum(
    rows: Rows, point: Parameters, freedom: Freedom, shrinkage: Shrinkage | None, is_maximum: Array
) -> Parameters:
    """`point`, with the derivatives that keep its score at zero. They are NaN if it has none."""
    objective, move, zero = in_chart(
        rows, point, held_on_boundary(frozen(point), freedom), shrinkage
    )
    poison = jnp.where(is_maximum, 1, jnp.nan).astype(zero.dtype)

    def solve(hessian: Callable[[Array], Array], right: Array) -> Array:
        # On both sides, because CG swallows a NaN and reverse mode runs this backwards.
        return poison * solve_curvature(hessian, poison * right)

    change = lax.custom_root(jax.grad(objective), zero, lambda _, x: x, solve)
    # Only the derivatives pass through the chart, whose rounding could move mu off a data point.
    return jax.tree.map(lambda x, y: frozen(x) + (y - frozen(y)), point, move(change))
