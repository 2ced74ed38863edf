"""Any law as a function of unconstrained parameters, for gradient methods."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from tailmix.distributions.base.batch import over_stack
from tailmix.distributions.base.law import Law
from tailmix.distributions.base.record import field_names
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.parameters import Freedom, Parameters, Structure
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.elementary import common_float


class MixtureChart(eqx.Module):
    anchor: Parameters
    freedom: Freedom
    structure: Structure = eqx.field(static=True)

    @in_default_settings
    def __call__(self, parameters: Parameters) -> NormalMixture:
        def one(chart: MixtureChart, parameters: Parameters) -> NormalMixture:
            return chart.anchor.moved(parameters, chart.freedom).law(chart.freedom, chart.structure)

        return over_stack(one, self.anchor.mu.ndim - 1)(self, parameters)


class FieldChart(eqx.Module):
    """For a law whose parameters are each either any real number or positive."""

    anchor: Any

    @in_default_settings
    def __call__(self, parameters: dict[str, Any]) -> Law:
        law, values = self.anchor, {}
        for name, change in parameters.items():
            value = getattr(law, name)
            if name == "p":
                edge = (law.a == 0) | (law.b == 0)  # on which p must keep its sign
                values[name] = jnp.where(edge, value * jnp.exp(change), value + change)
            elif name == "location":
                values[name] = value + change * jnp.sqrt(law.variance)
            else:
                values[name] = value * jnp.exp(change)
        fields = vars(law) | values
        return law._unchecked(*(fields[name] for name in field_names(type(law))))


class JointChart(eqx.Module):
    """The joint law depends on the scale of Y, so that is one more parameter."""

    marginal: MixtureChart
    unit: Any

    @in_default_settings
    def __call__(self, parameters: tuple[Parameters, Any]) -> JointGH:
        return JointGH(self.marginal(parameters[0])._rescaled(self.unit * jnp.exp(parameters[1])))


@in_default_settings
def unconstrain(law: Law, symmetric: bool | None = None) -> tuple[Any, Any]:
    """(parameters, constrain), where constrain(parameters) is `law`.

    The parameters are a pytree of zeros that measure a change from `law` in its own units, so one
    learning rate suits data of any scale. Any values give a valid law of the same family; for a
    GH law, in the gauge "peak". `symmetric` holds gamma at zero, and by default does if it is zero.
    """
    law = common_float(law)
    law._check_proper()
    if isinstance(law, JointGH):
        parameters, chart = unconstrain(law.law, symmetric)
        unit = law.law.mixing._peak()
        return (parameters, jnp.zeros_like(unit)), JointChart(chart, unit)
    if isinstance(law, NormalMixture):
        model = Family.of(law, symmetric)
        anchor, freedom = model.locate(law)
        return jax.tree.map(jnp.zeros_like, anchor), MixtureChart(
            anchor, freedom, model.structure_from(law)
        )
    fields = [name for name in field_names(type(law)) if not name.startswith("_")]
    return {name: jnp.zeros_like(getattr(law, name)) for name in fields}, FieldChart(law)
