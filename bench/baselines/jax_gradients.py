"""REINFORCE and actor-critic on CartPole as an expert would write them in JAX, each one scan, and rejax's PPO.

Needs jax, optax, gymnax==0.0.9 and rejax.
"""

import itertools

import gymnax
import jax
import jax.numpy as jnp
import optax

ENV, ENV_PARAMS = gymnax.make("CartPole-v1")
ADAM = optax.adam(5e-4)


def initial_layers(key, *sizes):
    return [(jax.random.normal(key, (m, n)) / m**0.5, jnp.zeros(n)) for m, n in itertools.pairwise(sizes)]


def forward(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def reinforce(hidden, steps, n_envs=8, horizon=500):
    """REINFORCE with no baseline, one update for each horizon of n_envs environments."""

    def iteration(carry, key):
        layers, adam = carry

        def step(carry, key):
            obs, state = carry
            action = jax.random.categorical(key, forward(layers, obs))
            keys = jax.random.split(key, n_envs)
            next_obs, state, reward, done, _ = jax.vmap(ENV.step, (0, 0, 0, None))(keys, state, action, ENV_PARAMS)
            return (next_obs, state), (obs, action, reward, done)

        def loss(layers):
            log_probs = jax.nn.log_softmax(forward(layers, obs))
            return -(jnp.take_along_axis(log_probs, action[..., None], -1)[..., 0] * returns).mean()

        start = jax.vmap(ENV.reset, (0, None))(jax.random.split(key, n_envs), ENV_PARAMS)
        obs, action, reward, done = jax.lax.scan(step, start, jax.random.split(key, horizon))[1]
        returns = jax.lax.scan(
            lambda g, x: (x[0] + 0.99 * g * ~x[1],) * 2, jnp.zeros(n_envs), (reward, done), reverse=True
        )[1]
        updates, adam = ADAM.update(jax.grad(loss)(layers), adam)
        return (optax.apply_updates(layers, updates), adam), None

    def train(key):
        layers = initial_layers(key, 4, *hidden, 2)
        keys = jax.random.split(key, steps // (n_envs * horizon))
        return jax.lax.scan(iteration, (layers, ADAM.init(layers)), keys)[0][0]

    return _compiled(train)


def actor_critic(hidden, steps, lam):
    """Separate networks, with a step of Adam after each step of one environment."""

    def iteration(carry, keys):
        networks, adam, traces, obs, state = carry
        action = jax.random.categorical(keys[0], forward(networks[0], obs))
        next_obs, state, reward, done, _ = ENV.step(keys[1], state, action, ENV_PARAMS)
        value, next_value = forward(networks[1], jnp.stack([obs, next_obs]))[:, 0]
        error = reward + 0.99 * ~done * next_value - value
        terms = jax.grad(lambda n: jax.nn.log_softmax(forward(n[0], obs))[action] + forward(n[1], obs)[0])(networks)
        if lam:
            terms = jax.tree.map(jnp.add, traces, terms)
            traces = jax.tree.map(lambda z: 0.99 * lam * ~done * z, terms)
        updates, adam = ADAM.update(jax.tree.map(lambda z: -error * z, terms), adam)
        return (optax.apply_updates(networks, updates), adam, traces, next_obs, state), None

    def train(key):
        networks = [initial_layers(key, 4, *hidden, n_outputs) for n_outputs in (2, 1)]
        carry = networks, ADAM.init(networks), jax.tree.map(jnp.zeros_like, networks), *ENV.reset(key, ENV_PARAMS)
        return jax.lax.scan(iteration, carry, jax.random.split(key, (steps, 2)))[0][0]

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
