import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hazards import Guess, zero

import gym_restructure as gr
from gym_restructure.failure.judging import failure_cut


def optimal_taxi_policy(env):
    values, table = np.zeros(500), env.unwrapped.P
    _, after, reward, end = np.array([[table[s][a][0] for a in range(6)] for s in range(500)]).transpose(
        2, 0, 1
    )
    for _ in range(40):
        q = reward + values[after.astype(int)] * (1 - end)
        values = q.max(axis=1)
    return q.argmax(axis=1)


@pytest.mark.parametrize("examples", [None, 100])
def test_an_optimal_policy_in_an_unchanged_env_has_no_failures(examples):
    env = gym.make("Taxi-v4")
    failure = gr.learn_failure(optimal_taxi_policy(env).__getitem__, env, examples=examples, seed=0)
    assert min(outcome.total_reward for outcome in failure.report.outcomes) < env.spec.reward_threshold
    assert (failure.clauses, failure.report.failed_episodes) == ([], 0)
    assert "is not shown to miss the reward_threshold of 8" in str(failure)


def test_long_trips_are_no_failures_beside_trips_that_never_arrive():
    env = gym.make("Taxi-v4")
    best = optimal_taxi_policy(env)
    failure = gr.learn_failure(lambda state: 0 if state % 4 == 2 else best[state], env, seed=0)
    starts = np.flatnonzero(env.unwrapped.initial_state_distrib)
    assert np.mean([failure(state) == (state % 4 == 2) for state in starts]) > 0.9
    assert all(outcome.succeeded == (outcome.total_reward > 0) for outcome in failure.report.outcomes)


@pytest.mark.parametrize("examples", [None, 50])
def test_a_lake_needs_no_test_of_success(examples):
    lake = gym.make("FrozenLake-v1", desc=["SSG", "SSH"], is_slippery=False)
    failure = gr.learn_failure(lambda cell: 2, lake, examples=examples, seed=0)
    assert [failure(cell) for cell in (0, 1, 3, 4)] == [False, False, True, True]


@pytest.mark.parametrize(
    ("returns", "threshold", "cut"),
    [
        ([0] * 5 + [500] * 95, 475, -np.inf),
        ([*range(100, 500, 10)] + [500] * 20, 475, 475),
        ([-200] * 30 + [*range(3, 14)] * 5, 8, -98.5),
        ([10] * 30 + [100] * 30, 475, 475),
        ([9], 475, 475),
    ],
)
def test_the_cut(returns, threshold, cut):
    assert failure_cut(np.array(returns, float), threshold) == cut


@pytest.mark.parametrize("otherwise", [{"success": 0.0}, {}])
def test_a_success_flag_in_mid_episode_counts(otherwise):
    class Touch(Guess):
        def step(self, action):
            self.left -= 1
            touches = self.left == 1 and self.observation == 2
            return self.observation, 0.0, self.left == 0, False, {"success": 1.0} if touches else otherwise

    failure = gr.learn_failure(zero, Touch(spaces.Discrete(4), steps=2), seed=0)
    assert [failure(state) for state in range(4)] == [True, True, False, True]


def test_an_env_that_never_tells_success_is_refused_early():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1", max_episode_steps=5))
    with pytest.raises(ValueError, match="say what success is"):
        gr.learn_failure(lambda observation: [0.0], env)
    assert env.episode_count == 32
