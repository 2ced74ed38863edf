"""The likelihood of a mixture. Each component takes the steps of one GH law, on rows that are
weighted by their responsibilities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tailmix.fitting.data.rows import Gaps, Rows
from tailmix.fitting.engine.model import FINISHED, Data, Diagnosis, Evaluation, Model, Outcome, Plan
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.e_step import Candidate, residuals_of
from tailmix.fitting.models.gh.parameters import Parameters
from tailmix.fitting.models.mixture.components import Component
from tailmix.numerics.backend.trees import Tree, choose
from tailmix.numerics.elementary import frozen
from tailmix.numerics.linalg import matmul

# A later start must lead by this many nats to be followed to its end.
_MARGIN = 0.01
# A search that stalls with a component this much thinner than its fellows was collapsing.
_COLLAPSING_THINNESS = 3.5


class MixturePoint(NamedTuple):
    log_weights: Array  # up to a constant
    components: Parameters  # stacked along a first axis


class Sums(NamedTuple):
    log_likelihood: Array
    uncertainty: Array  # minus the log of each row's largest responsibility
    components: tuple


class MixtureModel(Model):
    """`rows.covariates`, if any, holds each row's known component, or -1."""

    start: MixturePoint
    component: Component
    active: Array  # which components are in use, so that one program serves several k
    fewest_rows: Array  # the weight that a component needs
    later_starts: MixturePoint | None = None  # stacked; one that is NaN ends them
    brief: Array | bool = False  # whether to give those up early

    def sums(self, point: MixturePoint, data: Data) -> tuple[Candidate, Sums]:
        candidates = jax.vmap(self.component.candidate)(point.components)
        return candidates, data.total(_e_step, self.component, candidates, self._log_weights(point))

    def _log_weights(self, point: MixturePoint) -> Array:
        return jax.nn.log_softmax(jnp.where(self.active, point.log_weights, -jnp.inf))

    def _where_active(self, values: Tree, others: Tree) -> Tree:
        return jax.vmap(choose)(self.active, values, others)

    def evaluate(self, point: MixturePoint, sums: tuple[Candidate, Sums]) -> Evaluation:
        candidates, totals = sums
        each = jax.vmap(self.component.evaluate)(candidates, totals.components)
        weight = each.weight.sum()
        score = MixturePoint(
            each.weight - weight * jnp.exp(self._log_weights(point)),
            self._where_active(each.score, jax.tree.map(jnp.zeros_like, each.score)),
        )
        return Evaluation(
            objective=totals.log_likelihood,
            log_likelihood=totals.log_likelihood,
            rounding=each.rounding.sum(),
            weight=weight,
            score=score,
            diagnosis=self._diagnose(*frozen((point.components, each))),
        )

    def _diagnose(self, points: Parameters, each: Evaluation) -> Diagnosis:
        def worst(values: ArrayLike) -> Array:
            return jnp.where(self.active, values, 0).max()

        own, starved = each.diagnosis, (self.active & (each.weight < self.fewest_rows)).any()
        status = jnp.where(starved, Status.SPIKE.code, worst(own.if_converged))
        limit = worst(jnp.where(own.if_stalled == Status.STALLED.code, 0, own.if_stalled))
        # Rounding can stall a collapse long before its end. A skewed limit has a large ratio.
        thin = thinness(points, each.weight / each.weight.sum()) > _COLLAPSING_THINNESS
        thin &= jax.vmap(Parameters.skew_variance_ratio)(points) < 1
        limit = jnp.maximum(limit, jnp.maximum(status, worst(thin * Status.SPIKE.code)))
        return Diagnosis(
            if_converged=status,
            if_stalled=jnp.where(limit == Status.CONVERGED.code, Status.STALLED.code, limit),
            must_stop=starved | (self.active & own.must_stop).any(),
            least_gain=worst(own.least_gain),
        )

    def m_step(self, point: MixturePoint, sums: tuple[Candidate, Sums]) -> MixturePoint:
        candidates, each = sums[0], sums[1].components
        sizes = each[0].weight
        change = jnp.log(sizes / sizes.sum()) - self._log_weights(point)
        components = jax.vmap(self.component.m_step)(candidates, each)
        return self._where_active(MixturePoint(point.log_weights + change, components), point)

    def moved(self, point: MixturePoint, change: MixturePoint) -> MixturePoint:
        move = jax.vmap(lambda own, step: own.moved(step, self.component.fixed))
        components = move(point.components, change.components)
        return MixturePoint(point.log_weights + change.log_weights, components)

    def step_limits(self) -> MixturePoint:
        ones = jnp.ones_like(self.start.log_weights)
        return MixturePoint(ones, self.start.components.step_limits())

    def plan(self, stage: Array) -> Plan:
        return Plan(margin=_MARGIN, brief=self.brief)

    def next_stage(self, stage: Array, best: Outcome) -> tuple[ArrayLike, MixturePoint]:
        if (starts := self.later_starts) is None or not len(starts.log_weights):
            return FINISHED, self.start
        start = jax.tree.map(lambda leaf: leaf.at[stage].get(mode="fill"), starts)
        return jnp.where(jnp.isnan(start.log_weights[0]), FINISHED, stage + 1), start


def thinness(components: Parameters, shares: Array) -> Array:
    """For each component, the log of how much narrower than the others it is in some direction."""
    log_scale = components.whitening.log_scale
    return (matmul(shares, log_scale) - log_scale).max(1)


def _e_step(rows: Rows, component: Component, candidates: Candidate, log_weights: Array) -> Sums:
    points = candidates.point
    residuals = jax.vmap(residuals_of, (None, 0))(rows, points)
    posteriors = jax.vmap(component.posterior)(residuals, candidates)
    log_det = residuals.log_det.reshape(len(log_weights), -1)
    log_joint = log_weights[:, None] + posteriors[0].log_density - log_det / 2
    allowed = log_weights[:, None] > -jnp.inf
    if rows.covariates is not None:
        known = rows.covariates[:, 0]
        allowed &= (known < 0) | (known == jnp.arange(len(log_weights))[:, None])
    weights = residuals.weights[0]
    log_joint = jnp.where(allowed, jnp.where(weights == 0, 0, log_joint), -jnp.inf)

    highest = frozen(log_joint.max(0))
    relative = jnp.exp(log_joint - highest)
    total = relative.sum(0)
    shares = relative * (weights / total)
    if rows.gaps == Gaps.CELLS:  # whose sums over the hidden cells depend on the weights
        residuals = jax.vmap(lambda w, p: residuals_of(rows.replace(weights=w), p))(shares, points)
    each = jax.vmap(component.accumulate)(residuals._replace(weights=shares), posteriors, points)
    uncertainty = weights * jnp.log(total)
    return Sums((weights * highest + uncertainty).sum(), uncertainty.sum(), each)
