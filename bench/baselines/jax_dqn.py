"""DQN on CartPole as an expert would write it in JAX: one compiled scan, nothing copied.

The plain version is several times faster than rejax's. Options have fastrl's names, and are resolved while tracing, so
each costs only its own work. Needs jax, optax and gymnax==0.0.9.
"""

import itertools

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax

ENV, ENV_PARAMS = gymnax.make("CartPole-v1")
GAMMA, GRU_SIZE, FAN_OUT, LEVELS = 0.99, 32, 16, 4
ATOMS = {None: 1, "categorical": 51, "quantile": 32}
SUPPORT = np.linspace(0, 100, ATOMS["categorical"], dtype=np.float32)


def init(key, sizes):
    return [(jax.random.normal(key, (m, n)) / m**0.5, jnp.zeros(n)) for m, n in sizes]


def mlp(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def gru(layers, frames):
    (w, b), (u, c) = layers
    state = jnp.zeros((*frames.shape[:-2], GRU_SIZE))
    for gates in jnp.moveaxis(frames @ w + b, -2, 0):  # unrolled
        (a1, a2, a3), (b1, b2, b3) = jnp.split(gates, 3, -1), jnp.split(state @ u + c, 3, -1)
        new = jnp.tanh(a3 + jax.nn.sigmoid(a2 + b2) * b3)
        state = new + jax.nn.sigmoid(a1 + b1) * (state - new)
    return state


def pick(table, action):
    """From (batch, actions) or (batch, actions, atoms)."""
    return jnp.take_along_axis(table, action.astype(int).reshape(-1, *[1] * (table.ndim - 1)), 1)[:, 0]


def find(tree, draws):
    """The leaves of a tree of sums, whose levels are (nodes, FAN_OUT) and start at the root."""
    nodes, rest = jnp.zeros(len(draws), int), draws * tree[0].sum()
    for level in tree:
        children = level[nodes]
        sums = children @ jnp.triu(jnp.ones((FAN_OUT, FAN_OUT)))  # quicker than cumsum
        passed = (sums <= rest[:, None]) & (sums < sums[:, -1:])
        nodes, rest = nodes * FAN_OUT + passed.sum(1), rest - (children * passed).sum(1)
    return nodes


def assign(tree, nodes, masses):
    levels = []
    for level in reversed(tree):
        nodes, children = jnp.divmod(nodes, FAN_OUT)
        levels.insert(0, level.at[nodes, children].set(masses))
        masses = levels[0][nodes].sum(1)
    return levels


def dqn(
    hidden, batch_size, steps, *, buffer_size=50_000, target_update_interval=500, tau=1.0, max_grad_norm=None,
    loss=None, double=False, dueling=False, prioritized=False, n_step=1, distributional=None, optimism=0.0,
    frame_stack=1, encoder=None,
):  # fmt: skip
    """One update a step. With `tau`, the target network moves at every step."""
    width, size, period_length = ATOMS[distributional], 4 * frame_stack, max(target_update_interval, 500)
    optimiser = optax.adam(5e-4)
    if max_grad_norm:
        optimiser = optax.chain(optax.clip_by_global_norm(max_grad_norm), optimiser)

    def outputs(layers, x):
        x = mlp(layers[2:], gru(layers[:2], x.reshape(*x.shape[:-1], -1, 4))) if encoder else mlp(layers, x)
        x = x.reshape(*x.shape[:-1], -1, width) if distributional else x
        if dueling:
            axis = -2 if distributional else -1
            advantages, value = jnp.split(x, [2], axis)
            x = value + advantages - advantages.mean(axis, keepdims=True)
        return x

    def expect(x, power=1):
        if distributional == "categorical":
            return jax.nn.softmax(x) @ SUPPORT**power
        return (x**power).mean(-1) if distributional else x

    def losses(predicted, following, reward, discount):
        if distributional == "categorical":
            # A dense projection is quicker than a scatter.
            places = jnp.clip(reward[:, None] + discount[:, None] * SUPPORT, 0, 100) / SUPPORT[1]
            shares = jnp.maximum(1 - jnp.abs(places[:, None] - jnp.arange(width)[:, None]), 0)
            projected = (shares * jax.nn.softmax(following)[:, None]).sum(-1)
            return -(projected * jax.nn.log_softmax(predicted)).sum(1)
        if distributional == "quantile":
            gaps = (reward[:, None] + discount[:, None] * following)[:, None] - predicted[..., None]
            return ((((jnp.arange(width) + 0.5) / width)[:, None] - (gaps < 0)) * gaps).mean(2).sum(1)
        errors = predicted - reward - discount * following
        return optax.huber_loss(errors) if loss == "huber" else errors**2

    def step(carry, inputs):
        layers, target, adam, replay, tree, obs, state = carry
        t, key, u = inputs
        x = outputs(layers, obs)
        scores = expect(x) + optimism * jnp.sqrt(jnp.abs(expect(x, 2) - expect(x) ** 2)) if optimism else expect(x)
        action = jnp.where(u[0] < 0.1, (u[1] * 2).astype(int), scores.argmax())
        next_obs, state, reward, done, _ = ENV.step(key, state, action, ENV_PARAMS)
        if frame_stack > 1:
            next_obs = jnp.where(done, jnp.tile(next_obs, frame_stack), jnp.concatenate([obs[4:], next_obs]))
        row = jnp.concatenate([obs, next_obs, jnp.array([action, reward, done], jnp.float32)])
        replay = replay.at[t % buffer_size].set(row)

        weight = 1.0
        if prioritized:
            tree = assign(tree, (t % buffer_size)[None], jnp.ones(1))
            ids = find(tree, u[2:])
            weight = tree[-1].ravel()[ids] ** -0.4
            weight /= weight.mean()
        else:
            ids = (u[2:] * jnp.minimum(t + 1, buffer_size)).astype(int)
        rows = last = replay[ids]
        reward, discount = rows[:, -2], GAMMA * (1 - rows[:, -1])
        for ahead in range(1, n_step):
            last = replay[(ids + ahead) % buffer_size]
            reward, discount = reward + discount * last[:, -2], discount * GAMMA * (1 - last[:, -1])
        following = outputs(target, last[:, size:-3])
        if double or distributional:
            following = pick(following, expect(outputs(layers, last[:, size:-3]) if double else following).argmax(1))
        else:
            following = following.max(1)

        def mean_loss(params):
            each = losses(pick(outputs(params, rows[:, :size]), rows[:, -3]), following, reward, discount)
            return (weight * each).mean(), each

        grads, each = jax.grad(mean_loss, has_aux=True)(layers)
        updates, adam = optimiser.update(grads, adam)
        layers = optax.apply_updates(layers, updates)
        if prioritized:
            tree = assign(tree, ids, (each + 1e-12) ** 0.3)
        if tau < 1:
            target = optax.incremental_update(layers, target, tau)
        return (layers, target, adam, replay, tree, next_obs, state), None

    def period(carry, inputs):
        index, key = inputs
        times = index * period_length + jnp.arange(period_length)
        draws = jax.random.uniform(key, (period_length, batch_size + 2))
        carry, _ = jax.lax.scan(step, carry, (times, jax.random.split(key, period_length), draws))
        return (carry if tau < 1 else (carry[0], carry[0], *carry[2:])), None

    def train(key):
        sizes = list(itertools.pairwise([GRU_SIZE if encoder else size, *hidden, (2 + dueling) * width]))
        layers = init(key, [(4, 3 * GRU_SIZE), (GRU_SIZE, 3 * GRU_SIZE)] * bool(encoder) + sizes)
        tree = [jnp.zeros((FAN_OUT**level, FAN_OUT)) for level in range(LEVELS * prioritized)]
        obs, state = ENV.reset(key, ENV_PARAMS)
        replay, periods = jnp.zeros((buffer_size, 2 * size + 3)), steps // period_length
        carry = (layers, layers, optimiser.init(layers), replay, tree, jnp.tile(obs, frame_stack), state)
        return jax.lax.scan(period, carry, (jnp.arange(periods), jax.random.split(key, periods)))[0][0]

    key = jax.random.PRNGKey(0)
    run = jax.jit(train).lower(key).compile()
    return lambda: jax.block_until_ready(run(key))
