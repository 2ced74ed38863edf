"""An Equinox network whose output is an NIG law, trained by optax in float32."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import tailmix as tm


def truth(x):
    return tm.GH.nig(jnp.sin(2 * x), 0.4 * x, 0.1 + 0.1 * x**2, 1.5)


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, x):
        mu, gamma, log_dispersion, log_shape = self.layers(x[None])
        return tm.GH.nig(mu, gamma, jnp.exp(log_dispersion), jnp.exp(log_shape))


def loss(network, x, y):
    return -jax.vmap(network)(x).log_prob(y).mean()  # vmap gives a batch of laws


keys = jax.random.split(jax.random.key(0), 3)
x = jax.random.uniform(keys[0], 4000, minval=-2, maxval=2)
y = truth(x).sample(keys[1])
network = Network(eqx.nn.MLP(1, 4, width_size=32, depth=2, activation=jnp.tanh, key=keys[2]))
optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 500))


@eqx.filter_jit
def step(network, state):
    updates, state = optimizer.update(eqx.filter_grad(loss)(network, x[:2000], y[:2000]), state)
    return eqx.apply_updates(network, updates), state


state = optimizer.init(eqx.filter(network, eqx.is_array))
for _ in range(500):
    network, state = step(network, state)
held_out, best = loss(network, x[2000:], y[2000:]), -truth(x[2000:]).log_prob(y[2000:]).mean()
print(f"held-out loss {held_out:.3f}; the true law has {best:.3f}")
