import numpy as np
import pytest

import fastrl as rl

STEP = {"obs": [0], "action": [1], "reward": [1.0], "next_obs": [1], "terminated": [False], "truncated": [False]}


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"gamma": 1.5}, ValueError),
        ({"hidden": 64}, TypeError),
        ({"hidden": (64, 0)}, ValueError),
        ({"activation": "gelu"}, ValueError),
        ({"learning_rate": -1}, ValueError),
        ({"learning_rate": lambda progress: 1e-3}, TypeError),
        ({"epsilon": 2}, ValueError),
        ({"batch_size": 0}, ValueError),
        ({"batch_size": 10**12}, ValueError),
        ({"buffer_size": 0}, ValueError),
        ({"learning_starts": -1}, ValueError),
        ({"train_freq": (1, "episode")}, TypeError),
        ({"gradient_steps": -1}, ValueError),
        ({"target_update_interval": 0}, ValueError),
        ({"tau": 0}, ValueError),
        ({"loss": "l1"}, ValueError),
        ({"max_grad_norm": float("nan")}, ValueError),
        ({"double": "no"}, TypeError),
        ({"n_step": 0}, ValueError),
        ({"n_step": 20, "buffer_size": 10}, ValueError),
        ({"priority_alpha": 2}, ValueError),
        ({"priority_beta": 2}, ValueError),
        ({"distributional": True}, ValueError),
        ({"n_atoms": 51}, ValueError),
        ({"optimism": 1}, ValueError),
        ({"support": (0, 1)}, ValueError),
        ({"support": (1, 0), "distributional": "categorical"}, ValueError),
        ({"support": 10, "distributional": "categorical"}, TypeError),
        ({"frame_stack": 10**9}, ValueError),
        ({"encoder": "lstm"}, ValueError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        rl.DQN("CartPole-v1", **options)


def test_continuous_actions_are_refused():
    with pytest.raises(TypeError, match="Discrete"):
        rl.DQN("Pendulum-v1")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"obs": [99]}, IndexError, "observation"),
        ({"obs": [0, 1]}, ValueError, "obs"),
        ({"obs": 0}, ValueError, "obs"),
        ({"action": [4]}, (IndexError, ValueError), "action"),
        ({"action": [0.5]}, (TypeError, ValueError), "action"),
        ({"reward": [np.nan]}, ValueError, "reward"),
        ({"terminated": [0, 0]}, ValueError, "terminated"),
        ({"next_mask": [[True]]}, ValueError, "next_mask"),
        ({name: column * 11 for name, column in STEP.items()}, ValueError, "buffer_size"),
    ],
)
def test_bad_data_stores_nothing(change, error, message):
    agent = rl.DQN("FrozenLake-v1", buffer_size=10)
    with pytest.raises(error, match=message):
        agent.store(STEP | change)
    with pytest.raises(ValueError, match="nothing to learn from"):
        agent.learn_offline(1)


def test_questions_that_have_no_answer():
    agent = rl.DQN("CartPole-v1", frame_stack=2)
    with pytest.raises(TypeError, match="q_values"):
        _ = agent.q
    with pytest.raises(TypeError, match="distributional"):
        agent.return_distribution(np.zeros((2, 4)))
    with pytest.raises(ValueError, match="last 2 observations"):
        agent.act(np.zeros(4))


def test_act_takes_the_best_of_q_values_for_stacks():
    agent = rl.DQN("CartPole-v1", frame_stack=3, dueling=True, seed=0)
    stacks = np.random.default_rng(0).normal(0, 5, (200, 3, 4))
    actions = agent.act(stacks)
    assert np.array_equal(actions, agent.q_values(stacks).argmax(1)) and set(actions) == {0, 1}
    assert agent.act(stacks[0]) == actions[0]
    assert agent.act(stacks, mask=[False, True]).all()


@pytest.mark.parametrize("sample", [False, True])
def test_a_batch_gets_the_actions_that_its_observations_get_alone(sample):
    for env, obs in [("CartPole-v1", np.random.default_rng(0).normal(0, 5, (300, 4))), ("Taxi-v4", np.arange(300))]:
        together, alone = (rl.DQN(env, epsilon=0.3, seed=0) for _ in range(2))
        assert together.act(obs, sample=sample).tolist() == [alone.act(one, sample=sample) for one in obs]


def test_an_unused_option_compiles_nothing(python):
    code = """
        import gc
        import fastrl as rl
        from fastrl._jit.functions import MachineCode

        rl.DQN("CartPole-v1", learning_starts=10).learn(300, progress=False)
        codes = [item for item in gc.get_objects() if type(item) is MachineCode]
        for code in codes:
            print(code.function.__module__, code.function.__name__, code.dispatcher is not None)
    """
    rows = [line.split() for line in python(code).splitlines()]
    built = {name for _, name, linked in rows if linked == "True"}
    optional = {
        "_choose_next", "_join_values", "_split_values", "_shift_actions", "reprioritize", "_share_weights", "_encode",
        "_encoder_gradients", "_quantile_loss", "_average_quantiles", "add_spread", "_sample_bytes", "_drop_oldest",
        "_learn_offline", "_cross_entropy", "_expect", "_forward", "_backward",
    }  # fmt: skip
    assert optional <= {name for _, name, _ in rows}
    assert "dqn_update" in built and not optional & built
