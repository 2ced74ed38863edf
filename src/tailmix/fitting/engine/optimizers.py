"""Which optax optimisers `fit_gradient` can drive."""

from typing import Any

import jax
import jax.numpy as jnp

_NEEDS = (
    "It passes one flat vector, with the loss as value, grad and value_fn. That rules out "
    "lookahead, and optimisers that need per-example gradients, Hessians, matrices or other "
    "arguments. Use unconstrain and your own loop for those."
)


def check_optimizer(optimizer: Any) -> None:
    """Raise unless the optimiser's init and update accept what a fit gives them."""
    import optax  # takes longer to import than the rest of this library

    if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise ValueError(f"optimizer must be one such as optax.adam(0.03), got {optimizer!r}")
    optimizer = optax.with_extra_args_support(optimizer)

    def two_steps(parameters: jax.Array) -> jax.Array:
        def step(carry: tuple, _: None) -> tuple:
            x, state = carry
            value, gradient = jax.value_and_grad(jnp.sum)(x)
            change, state = optimizer.update(
                gradient, state, x, value=value, grad=gradient, value_fn=jnp.sum
            )
            return (x + change, state), None

        return jax.lax.scan(step, (parameters, optimizer.init(parameters)), length=2)[0][0]

    try:
        jax.eval_shape(two_steps, jax.ShapeDtypeStruct((3,), jnp.result_type(float)))
    except Exception as error:
        raise ValueError(f"fit_gradient cannot drive this optimizer ({error}). {_NEEDS}") from error
