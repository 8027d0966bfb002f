"""Past a size limit, the refusal comes before the memory is claimed."""

import sys

import pytest

TOO_LARGE = [
    "rl.MDP.from_function(lambda s, a: [(1, s + 1, 0)], actions=[0], start=0, max_states=10_000)",
    "rl.envs.random_mdp(10**12, 4)",
    "rl.envs.random_walk(10**12)",
    "rl.envs.gambler(goal=10**9)",
    "rl.backward_induction(rl.envs.forest(), 10**14)",
    "rl.visitation(rl.envs.forest(), [0, 0, 0], steps=10**14)",
    "rl.ReplayBuffer(10**13, Discrete(2), Discrete(2), gamma=0.9)",
    "rl.ReplayBuffer(9, Box(0, 1, (10**5,)), Discrete(2), gamma=0.9).sample(10**9)",
    "rl.nn.MLP((10**6, 10**6, 10**6))",
    "rl.make_vec('CartPole-v1', 10**12)",
    "rl.rollout('CartPole-v1', steps=10**14)",
    "rl.QLearning('CartPole-v1', features=rl.features.Grid(10**4, -1, 1))",
    "rl.Sarsa('FrozenLake-v1', n_step=10**13)",
    "rl.DQN('CartPole-v1', batch_size=10**12)",
    "rl.DQN('CartPole-v1', frame_stack=10**12)",
    "rl.PPO('CartPole-v1', rollout_steps=10**12)",
    "rl.PPO('CartPole-v1', n_envs=10**9)",
    "rl.sweep(rl.Sarsa, 'FrozenLake-v1', grid={'epsilon': range(10**12)}, steps=1)",
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_requests_that_are_too_large_are_refused_under_a_cap_on_memory(python):
    code = f"""
        import resource
        from gymnasium.spaces import Box, Discrete
        import fastrl as rl

        rl.DQN("CartPole-v1"), rl.PPO("CartPole-v1"), rl.Sarsa("FrozenLake-v1"), rl.sweep
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
        for request in {TOO_LARGE!r}:
            try:
                eval(request)
                print(request, "was accepted")
            except ValueError:
                pass
            except MemoryError:
                print(request, "ran out of memory")
    """
    assert python(code) == ""
