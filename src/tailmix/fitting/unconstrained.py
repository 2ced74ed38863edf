"""Any law as a function of unconstrained parameters, for gradient methods."""

from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tailmix.distributions.base.batch import over_stack
from tailmix.distributions.base.law import Law, law_of
from tailmix.distributions.base.record import declared, field_names
from tailmix.distributions.copula.law import Copula
from tailmix.distributions.copula.margins import CopulaLaw
from tailmix.distributions.finite_mixture.law import Mixture
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.gh.family import Family, freed, stays_symmetric
from tailmix.fitting.models.gh.parameters import Fixed, Parameters
from tailmix.inputs.names import Names
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import common_float


class GHChart(eqx.Module):
    anchor: Parameters
    fixed: Fixed
    names: Names
    family: Family = eqx.field(static=True)

    @in_default_settings
    def __call__(self, parameters: Parameters) -> NormalMixture:
        def one(chart: GHChart, parameters: Parameters) -> NormalMixture:
            return chart.family.law_at(chart.anchor.moved(parameters, chart.fixed), chart.fixed)

        return over_stack(one, self.anchor.mu.ndim - 1)(self, parameters)._with_names(self.names)


class FieldChart(eqx.Module):
    """For a law that declares the constraint of each of its parameters."""

    anchor: Law

    @in_default_settings
    def __call__(self, parameters: dict[str, Array]) -> Law:
        law = self.anchor
        fields = vars(law) | {name: law._moved(name, x) for name, x in parameters.items()}
        return law._unchecked(*(fields[name] for name in field_names(type(law))))


class JointChart(eqx.Module):
    """The joint law depends on the scale of Y, so that is one more parameter."""

    marginal: GHChart
    unit: Array

    @in_default_settings
    def __call__(self, parameters: tuple[Parameters, Array]) -> JointGH:
        return JointGH(self.marginal(parameters[0])._rescaled(self.unit * jnp.exp(parameters[1])))


class CompositeChart(eqx.Module):
    """For a law that is made of others: a copula, or a copula with margins."""

    parts: tuple

    @in_default_settings
    def __call__(self, parameters: tuple) -> Law:
        first, *margins = (chart(x) for chart, x in zip(self.parts, parameters, strict=True))
        return CopulaLaw._unchecked(first, tuple(margins)) if margins else Copula._unchecked(first)


class MixtureChart(eqx.Module):
    log_weights: Array
    components: GHChart

    @in_default_settings
    def __call__(self, parameters: tuple[Array, Parameters]) -> Mixture:
        weights = jax.nn.softmax(self.log_weights + parameters[0])
        return Mixture._unchecked(weights, self.components(parameters[1]))


@in_default_settings
def unconstrain(law: Law | Fit, symmetric: bool | None = None) -> tuple[Any, Any]:
    """A law as a function of parameters that may take any values.

    Args:
        law: A law or a fit. A GH law must be a single one; use `vmap` for a batch.
        symmetric: Whether gamma stays at zero. By default it does if it is zero.

    Returns:
        (parameters, constrain), where constrain(parameters) is the law. The parameters are a pytree
        of zeros that measure a change in the law's own units, so one learning rate suits data of
        any scale. Any values give a valid law of the same family, and a GH law comes in the gauge
        of its family's constructor.
    """
    law = cast(Law, common_float(law_of(law)))
    law._check_proper()
    if isinstance(law, JointGH):
        parameters, chart = unconstrain(law.law, symmetric)
        unit = 1 / law.law._gauge_factor(chart.family.gauge)
        return (parameters, jnp.zeros_like(unit)), JointChart(chart, unit)
    if isinstance(law, Copula | CopulaLaw):
        parts = (law.law,) if isinstance(law, Copula) else (law.copula, *law.margins)
        parameters, charts = zip(*(unconstrain(part, symmetric) for part in parts), strict=True)
        return parameters, CompositeChart(charts)
    if isinstance(law, Mixture):
        each = law.components.broadcast_to(law.weights.shape)
        symmetric = stays_symmetric(each) if symmetric is None else symmetric
        parameters, chart = jax.vmap(lambda own: unconstrain(own, symmetric))(each)
        return (jnp.zeros_like(law.weights), parameters), MixtureChart(law._log_weights(), chart)
    if isinstance(law, NormalMixture):
        family, symmetric = freed(law, symmetric)
        anchor, fixed = family._replace(symmetric=symmetric).locate(law)
        chart = GHChart(anchor, jax.tree.map(jnp.asarray, fixed), law._column_names, family)
        return jax.tree.map(jnp.zeros_like, anchor), chart
    fields = declared(type(law))
    return {name: jnp.zeros_like(getattr(law, name)) for name in fields}, FieldChart(law)
