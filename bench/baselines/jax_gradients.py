"""REINFORCE on CartPole as an expert would write it in JAX, in one compiled scan, and rejax's PPO.

Needs jax, optax, gymnax==0.0.9 and rejax.
"""

import itertools

import gymnax
import jax
import jax.numpy as jnp
import optax

ENV, ENV_PARAMS = gymnax.make("CartPole-v1")
ADAM = optax.adam(5e-4)


def preferences(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def reinforce(hidden, steps, n_envs=8, horizon=500):
    """REINFORCE with no baseline, one update for each horizon of n_envs environments."""

    def iteration(carry, key):
        layers, adam = carry

        def step(carry, key):
            obs, state = carry
            action = jax.random.categorical(key, preferences(layers, obs))
            keys = jax.random.split(key, n_envs)
            next_obs, state, reward, done, _ = jax.vmap(ENV.step, (0, 0, 0, None))(keys, state, action, ENV_PARAMS)
            return (next_obs, state), (obs, action, reward, done)

        def loss(layers):
            log_probs = jax.nn.log_softmax(preferences(layers, obs))
            return -(jnp.take_along_axis(log_probs, action[..., None], -1)[..., 0] * returns).mean()

        start = jax.vmap(ENV.reset, (0, None))(jax.random.split(key, n_envs), ENV_PARAMS)
        obs, action, reward, done = jax.lax.scan(step, start, jax.random.split(key, horizon))[1]
        returns = jax.lax.scan(
            lambda g, x: (x[0] + 0.99 * g * ~x[1],) * 2, jnp.zeros(n_envs), (reward, done), reverse=True
        )[1]
        updates, adam = ADAM.update(jax.grad(loss)(layers), adam)
        return (optax.apply_updates(layers, updates), adam), None

    def train(key):
        shapes = itertools.pairwise([4, *hidden, 2])
        layers = [(jax.random.normal(key, (m, n)) / m**0.5, jnp.zeros(n)) for m, n in shapes]
        keys = jax.random.split(key, steps // (n_envs * horizon))
        return jax.lax.scan(iteration, (layers, ADAM.init(layers)), keys)[0][0]

    return _compiled(train)


def ppo(env_id, steps, *, hidden, n_envs, rollout_steps, n_epochs, batch_size, ent_coef, learning_rate, normalize):
    """rejax's PPO with separate tanh networks. Only its training iterations run: it evaluates nothing."""
    import rejax

    algorithm = rejax.PPO.create(
        env=env_id,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": hidden},
        num_envs=n_envs,
        num_steps=rollout_steps,
        num_epochs=n_epochs,
        num_minibatches=n_envs * rollout_steps // batch_size,
        ent_coef=ent_coef,
        learning_rate=learning_rate,
        max_grad_norm=0.5,
        normalize_observations=normalize,
        normalize_rewards=normalize,
    )

    def train(key):
        iterations = steps // (n_envs * rollout_steps)
        state = jax.lax.fori_loop(0, iterations, lambda _, s: algorithm.train_iteration(s), algorithm.init_state(key))
        return state.actor_ts.params, state.critic_ts.params

    return _compiled(train)


def _compiled(train):
    """A function that runs the whole training, with compilation left out."""
    key = jax.random.PRNGKey(0)
    run = jax.jit(train).lower(key).compile()
    return lambda: jax.block_until_ready(run(key))
