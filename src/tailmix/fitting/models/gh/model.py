"""One GH law as a `Model`: its objective, and the stages of its fit."""

import dataclasses
import enum

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.gh.coordinates import Blocks
from tailmix.distributions.mixing.gig import GIG, GIGFamily
from tailmix.fitting.engine.model import (
    FINISHED,
    FIRST_STAGE,
    Data,
    Evaluation,
    Model,
    Outcome,
    Plan,
)
from tailmix.fitting.engine.status import Status, is_usable
from tailmix.fitting.models.gh import m_step
from tailmix.fitting.models.gh.diagnosis import diagnose
from tailmix.fitting.models.gh.e_step import Candidate, Sums, e_step
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.fitting.models.gh.shrinkage import Shrinkage
from tailmix.fitting.models.gh.start import Restarts
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import epsilon, frozen
from tailmix.numerics.gig.argmax import ArgMax, gig_argmax


class Stage(enum.IntEnum):
    """The searches of a fit, in order. Most fits need only the first."""

    MAIN = FIRST_STAGE
    RELEASED = 1  # from a given start that EM cannot leave, but with the usual tails
    CAUTIOUS = 2  # after a spike: from the far side of the family, with steps that do not jump
    NORMAL = 3  # near the normal law, which no finite parameters reach: that law exactly
    OTHER_FACTORS = 4  # and the stages after it: from other loadings


_CAUTIOUS_STEPS = 150
_NEAR_NORMAL_CONCENTRATION = 30
# In nats: by how much the normal law may trail, and other loadings must lead, to be preferred.
_NORMAL_HANDICAP, _FACTOR_MARGIN = 1e-4, 0.05


class GHModel(Model):
    start: Parameters
    fixed: Fixed
    data_log_scale: Array
    shrinkage: Shrinkage | None = None
    restarts: Restarts | None = None
    # These serve every family. A program for one family alone can have shorter ones.
    mixing_type: type[GIGFamily] = eqx.field(static=True, default=GIG)
    argmax: ArgMax = eqx.field(static=True, default=gig_argmax)

    def sums(self, point: Parameters, data: Data) -> tuple:
        candidate = Candidate.at(point, self.fixed, self.mixing_type)
        return candidate, data.total(e_step, candidate)

    def evaluate(self, point: Parameters, sums: tuple) -> Evaluation:
        candidate, totals = sums[:2]
        objective, weight = totals.log_likelihood, totals.weight
        mean_score = m_step.score(candidate, _averages(totals))
        score = jax.tree.map(lambda slope: weight * slope, mean_score)
        rounding = 8 * epsilon(objective) * totals.magnitude
        if self.shrinkage is not None:
            prior, slopes = jax.value_and_grad(self.shrinkage.log_prior)(point, self.fixed)
            objective, score = objective + prior, jax.tree.map(jnp.add, score, slopes)
            rounding *= 1 + self.shrinkage.strength / weight
        return Evaluation(
            objective=objective,
            log_likelihood=totals.log_likelihood,
            rounding=rounding,
            weight=weight,
            score=self.fixed.project(score),
            diagnosis=diagnose(*frozen((candidate, totals, self.data_log_scale))),
        )

    def m_step(self, point: Parameters, sums: tuple) -> Parameters:
        totals = sums[1]
        eta = _averages(totals)
        if (prior := self.shrinkage) is not None:
            share = prior.strength / (totals.weight + prior.strength)
            target = prior.statistics(point, self.fixed)
            eta = jax.tree.map(lambda own, other: own + share * (other - own), eta, target)
        return self.fixed.keep(point, m_step.m_step(point, eta, self.fixed, argmax=self.argmax)[0])

    def moved(self, point: Parameters, change: Parameters) -> Parameters:
        moved = point.moved(change, self.fixed)
        return moved._replace(mu=jnp.where(self.fixed.holds_mu, self.fixed.mu, moved.mu))

    def step_limits(self) -> Parameters:
        return self.start.step_limits()

    def at_stage(self, stage: Array) -> "GHModel":
        return dataclasses.replace(self, fixed=self.fixed.as_normal(stage == Stage.NORMAL))

    def at_maximum(self, point: Parameters, status: Array) -> "GHModel":
        """The model in which a result is a regular maximum: held on its boundary, or normal."""
        fixed = self.fixed.as_normal(status == Status.NORMAL_LIMIT.code).held_on_boundary(point)
        return dataclasses.replace(self, fixed=fixed, restarts=None)

    def plan(self, stage: Array) -> Plan:
        other_factors = stage >= Stage.OTHER_FACTORS
        normal = stage == Stage.NORMAL
        return Plan(
            plain_steps=jnp.where(stage == Stage.CAUTIOUS, _CAUTIOUS_STEPS, 0),
            margin=jnp.where(normal, -_NORMAL_HANDICAP, other_factors * _FACTOR_MARGIN),
            brief=other_factors,
            status=jnp.where(normal, Status.NORMAL_LIMIT.code, Status.CONVERGED.code),
        )

    def next_stage(self, stage: Array, best: Outcome) -> tuple[Array, Parameters]:
        restarts, fixed, point = self.restarts, self.fixed, best.point
        assert restarts is not None
        usable = is_usable(best.status)
        # With p and omega both fixed, the family has no normal limit.
        near_normal = fixed.shape_moves.any() & (point.concentration() > _NEAR_NORMAL_CONCENTRATION)
        mean = jnp.where(fixed.holds_mu, point.mu, point.mu + point.gamma)
        normal = point._replace(mu=mean, gamma=jnp.zeros_like(mean))
        cautious = self.start._replace(shape=restarts.cautious_shape)

        # From the last stage to the first, so that the earliest one that is wanted comes next.
        following = jnp.array(FINISHED), self.start
        if restarts.loadings is not None:
            index = jnp.maximum(stage + 1 - Stage.OTHER_FACTORS, 0)
            exists, start = restarts.factor_start(point, fixed, index)
            following = choose(usable & exists, (Stage.OTHER_FACTORS + index, start), following)
        for later, wanted, start in (
            (Stage.NORMAL, usable & near_normal, normal),
            (Stage.CAUTIOUS, best.status == Status.SPIKE.code, cautious),
            (Stage.RELEASED, restarts.trapped, self.start._replace(shape=restarts.usual_shape)),
        ):
            following = choose((stage < later) & wanted, (int(later), start), following)
        return following


def _averages(totals: Sums) -> Blocks:
    return jax.tree.map(lambda total: total / totals.weight, totals.statistics)
