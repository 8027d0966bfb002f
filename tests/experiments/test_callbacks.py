import numpy as np
from every_agent import assert_same

import fastrl as rl
from fastrl.callbacks import Checkpoint, Evaluate, StopAtReturn

MAZE = rl.envs.maze("S....\n.###.\n....G")


def new_agent():
    return rl.QLearning(MAZE, epsilon=0.05, seed=0)


def test_each_callback_keeps_its_own_period_across_calls_and_true_stops():
    seen, agent, evaluate = [], new_agent(), Evaluate(every=300, episodes=1, max_steps=50)
    for steps in (450, 550):
        agent.learn(steps, callback=[lambda agent: seen.append(agent.steps), evaluate], callback_every=200)
    assert seen == [200, 400, 450, 600, 800, 1000]
    assert evaluate.steps == [300, 450, 600, 900, 1000]
    agent.learn(10**9, callback=lambda agent: agent.steps >= 3000)
    assert agent.steps == 3000
    agent.learn(2000, callback=lambda agent: agent.steps)  # only True stops, not any value that happens to be returned
    assert agent.steps == 5000


def test_stop_at_return():
    agent = new_agent()
    agent.learn(10**6, callback=StopAtReturn(-7.5, window=10, every=10))
    assert agent.episodes[-10:].returns.mean() >= -7.5
    assert agent.episodes[-13:-3].returns.mean() < -7.5


def test_evaluate_stops_keeps_the_best_and_does_not_change_the_run(tmp_path):
    agent, plain = new_agent(), new_agent()
    evaluate = Evaluate(every=50, episodes=1, max_steps=50, stop_at=-6, best_path=tmp_path / "best.npz")
    agent.learn(10**6, callback=evaluate)
    assert evaluate.returns[-1] == evaluate.best_return == -6
    assert max(evaluate.returns[:-1]) < -6
    assert rl.load(tmp_path / "best.npz").evaluate(1).returns[0] == -6
    plain.learn(agent.steps)
    np.testing.assert_equal(agent.q, plain.q)

    agent.learn(20_000)
    patient = Evaluate(every=50, episodes=1, patience=3)
    agent.learn(10**6, callback=patient)
    assert patient.returns == [-6] * 4


def test_a_resumed_run_does_not_replace_a_better_file(tmp_path):
    good, poor = new_agent(), new_agent()
    good.learn(20_000)
    good.save(tmp_path / "best.npz")
    poor.learn(11)
    poor.learn(1, callback=Evaluate(every=10, episodes=1, max_steps=50, best_path=tmp_path / "best.npz"))
    assert rl.load(tmp_path / "best.npz").steps == 20_000


def test_an_early_stop_is_checkpointed(tmp_path):
    new_agent().learn(10**6, callback=[Checkpoint(tmp_path / "last.npz"), lambda agent: True])
    assert rl.load(tmp_path / "last.npz").steps == 1000


def test_checkpoints_resume(tmp_path):
    agent = new_agent()
    agent.learn(250, callback=[Checkpoint(tmp_path / name, every=100) for name in ("{steps}.npz", "last.npz")])
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["100", "200", "250", "last"]
    earlier = rl.load(tmp_path / "100.npz")
    earlier.learn(150)
    assert_same(earlier, rl.load(tmp_path / "last.npz"))
