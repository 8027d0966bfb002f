"""DQN beside a JAX scan and beside PyTorch, all on one core."""

import pytest
from baselines import jax_dqn, torch_dqn
from study_dqn import MINATAR, breakout

import fastrl as rl

SAME_AS_JAX = {
    "learning_rate": 5e-4, "epsilon": 0.1, "buffer_size": 50_000, "learning_starts": 0, "train_freq": 1,
    "target_update_interval": 500, "max_grad_norm": None, "n_step": 1,
}  # fmt: skip
OPTIONS = {
    "huber_and_clipping": {"loss": "huber", "max_grad_norm": 10.0},
    "soft_targets": {"tau": 0.005, "target_update_interval": 1},
    "double": {"double": True},
    "dueling": {"dueling": True},
    "prioritized": {"prioritized": True},
    "n_step": {"n_step": 3},
    "categorical": {"distributional": "categorical"},
    "quantile": {"distributional": "quantile"},
    "optimism": {"distributional": "quantile", "optimism": 0.5},
    "frame_stack": {"frame_stack": 4},
    "gru": {"frame_stack": 8, "encoder": "gru"},
    "rainbow": {"double": True, "dueling": True, "prioritized": True, "n_step": 3, "distributional": "categorical"},
}

pytestmark = pytest.mark.usefixtures("jax_on_one_core")


def race_jax(race, hidden, batch_size, steps, target, **options):
    def ours():
        agent = rl.DQN("CartPole-v1", hidden=hidden, batch_size=batch_size, seed=0, **SAME_AS_JAX | options)
        agent.learn(steps, progress=False)

    race(ours, {"JAX scan": jax_dqn.dqn(hidden, batch_size, steps, **options)}, target=target, per=steps, rounds=3)


SIZES = {
    "64x64-32": ((64, 64), 32, 10_000, 2.5),
    "40x24-20": ((40, 24), 20, 10_000, 2),
    "50x30x17-13": ((50, 30, 17), 13, 10_000, 2),
    "120x84-128": ((120, 84), 128, 3000, 1.4),
    "256x256-64": ((256, 256), 64, 2000, 1.4),
    "200x150-100": ((200, 150), 100, 1000, None),
}


@pytest.mark.parametrize("name", SIZES)
def test_dqn_step(race, name):
    race_jax(race, *SIZES[name])


def test_dqn_late_in_a_long_run(race):
    """Both buffers are full. Denormal numbers in Adam's moments would show here."""
    early, late = (rl.DQN("CartPole-v1", batch_size=32, seed=0, **SAME_AS_JAX) for _ in range(2))
    early.learn(50_000, progress=False)
    late.learn(500_000, progress=False)
    race(lambda: late.learn(5000), {"after 50,000 steps": lambda: early.learn(5000)}, target=0.9, per=5000)


@pytest.mark.parametrize("name", OPTIONS)
def test_dqn_option(race, name):
    race_jax(race, (64, 64), 32, 3000, 2, **OPTIONS[name])


def test_dqn_minatar_update(race):
    agent, updates = rl.DQN(breakout, seed=0, **MINATAR), 200
    agent.store(rl.rollout(breakout, steps=20_000, seed=0))
    baseline = {"PyTorch": torch_dqn.minatar_updates(updates)}
    race(lambda: agent.learn_offline(updates, progress=False), baseline, target=2, per=updates, rounds=5)
