"""Any law as a function of unconstrained parameters, for gradient methods."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from tailmix.distributions.joint import JointGH
from tailmix.distributions.law import Law, field_names
from tailmix.distributions.mixture import NormalMixture
from tailmix.fitting.families import Family
from tailmix.fitting.parameters import Freedom, Parameters
from tailmix.numerics.elementary import common_float


class MixtureChart(eqx.Module):
    anchor: Parameters
    freedom: Freedom
    model: Family = eqx.field(static=True)

    def __call__(self, parameters: Parameters) -> NormalMixture:
        return self.model.law_at(self.anchor.moved(parameters, self.freedom), self.freedom)


class FieldChart(eqx.Module):
    """For a law whose fields are each either any real number or positive."""

    anchor: Any

    def __call__(self, parameters: dict[str, Any]) -> Law:
        law, values = self.anchor, []
        for name in field_names(type(law)):
            value, change = getattr(law, name), parameters[name]
            if name == "p":
                change *= law._order is None
                edge = (law.a == 0) | (law.b == 0)  # on which p must keep its sign
                values.append(jnp.where(edge, value * jnp.exp(change), value + change))
            elif name == "location":
                values.append(value + change * jnp.sqrt(law.variance))
            else:
                values.append(value * jnp.exp(change))
        return law._unchecked(*values)


class JointChart(eqx.Module):
    """The joint law depends on the scale of Y, so that is one more parameter."""

    marginal: MixtureChart
    unit: Any

    def __call__(self, parameters: tuple[Parameters, Any]) -> JointGH:
        return self.marginal(parameters[0])._rescaled(self.unit * jnp.exp(parameters[1])).joint()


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
        return jax.tree.map(jnp.zeros_like, anchor), MixtureChart(anchor, freedom, model)
    fields = field_names(type(law))
    return {name: jnp.zeros_like(getattr(law, name)) for name in fields}, FieldChart(law)
