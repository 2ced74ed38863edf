"""An Equinox network whose output is a bivariate NIG law, trained by optax in float32."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import tailmix as tm

tm.enable_compilation_cache()


def truth(x):
    lower = jnp.array([[0.3 + 0.1 * x**2, 0.0], [0.3 * x, 0.2]])
    mu, gamma = jnp.array([jnp.sin(2 * x), x]), jnp.array([0.4 * x, 0.0])
    return tm.MultivariateGH.nig(mu, gamma, tm.Cholesky(lower), 1.5)


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, x):
        mu, gamma, log_diagonal, (below, log_shape) = self.layers(x[None]).reshape(4, 2)
        lower = jnp.diag(jnp.exp(log_diagonal)).at[1, 0].set(below)
        # The factor is used as it is. Squaring it would cost float32 half its digits.
        return tm.MultivariateGH.nig(mu, gamma, tm.Cholesky(lower), jnp.exp(log_shape))


def loss(model, x, y):
    return -jax.vmap(model)(x).log_prob(y).mean()  # vmap gives a batch of laws


keys = jax.random.split(jax.random.key(0), 3)
x = jax.random.uniform(keys[0], 6000, minval=-2, maxval=2)
y = jax.vmap(truth)(x).sample(keys[1])
train, test = (x[:4000], y[:4000]), (x[4000:], y[4000:])
network = Network(eqx.nn.MLP(1, 8, width_size=32, depth=2, activation=jnp.tanh, key=keys[2]))
optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 500))


@eqx.filter_jit
def step(network, state):
    updates, state = optimizer.update(eqx.filter_grad(loss)(network, *train), state)
    return eqx.apply_updates(network, updates), state


state = optimizer.init(eqx.filter(network, eqx.is_array))
for _ in range(500):
    network, state = step(network, state)
held_out, best = loss(network, *test), loss(truth, *test)
print(f"held-out loss {held_out:.3f}; the true law has {best:.3f}")
