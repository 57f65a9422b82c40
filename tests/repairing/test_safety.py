"""The user's limits hold while exploring, and in the policy that is handed over."""

import gymnasium as gym
import numpy as np
import pytest
from by_hand import Rail, begin, centre, gist, run, work
from corridor import JUMP, Corridor, walk
from repair_worlds import Plane, beeline, lake, outcomes

import gym_restructure as gr
from gym_restructure.repairing import log


class Watched(gym.Wrapper):
    """Keeps each action with the observation that it was taken at."""

    def __init__(self, env):
        super().__init__(env)
        self.taken, self.resets, self.failures = [], 0, 0

    def reset(self, **options):
        self.resets += 1
        self.seen, info = self.env.reset(**options)
        return self.seen, info

    def step(self, action):
        self.taken.append((self.seen, np.copy(action)))
        self.seen, _, terminated, truncated, info = outcome = self.env.step(action)
        self.failures += (terminated or truncated) and not info.get("is_success")
        return outcome


def test_a_forbidden_action_is_never_taken_and_the_fix_goes_the_other_way():
    def old(cell):
        return 1 if cell % 3 == 2 else 2

    def forbid(cell, action):
        return cell == 0 and action == 1

    def arrived(episode):
        return episode.total_reward > 0

    env = Watched(lake(["SFH", "FFF", "FFG"]))
    result = gr.repair(old, env, forbid=forbid, success=arrived, seed=0)
    assert result.status == "repaired"
    assert outcomes(result.policy, env, arrived, episodes=1).all()
    assert not any(forbid(*step) for step in env.taken)
    assert [result.policy.predict(cell)[0] for cell in (0, 1)] == [2, 1]


def test_forbidding_the_only_fix_leaves_the_policy_unrepaired():
    env = Watched(Corridor())
    result = gr.repair(walk, env, forbid=lambda cell, action: action == JUMP, budget=500, seed=0)
    assert result.status == "nothing helped"
    assert not any(action == JUMP for _, action in env.taken)


def test_forbidding_everything_is_named_and_takes_no_step():
    env = Watched(Corridor())
    with pytest.raises(ValueError, match="No action was found"):
        gr.repair(walk, env, forbid=lambda cell, action: True)
    assert not env.taken


@pytest.mark.parametrize("simulator", [{}, {"env_before": Rail(), "free_budget": 2000, "jobs": 1}])
def test_continuous_actions_keep_to_both_limits(simulator, tmp_path):
    def forbid(observation, action):
        return action[0] > 0.9

    def is_within(observation, action):
        # The old policy's own action is no way out where it is forbidden.
        return (
            not forbid(observation, action) and (np.abs(action - centre(observation)) <= bound + 1e-6).all()
        )

    env, bound = Watched(Rail(0.3)), np.array([0.25, 0.5])
    result = gr.repair(centre, env, 120, forbid=forbid, max_deviation=bound, seed=0, **simulator)
    assert all(is_within(*step) for step in env.taken)
    assert any(abs(action[1] - centre(observation)[1]) > 0.4 for observation, action in env.taken)
    result.policy.save(tmp_path / "fix.zip")
    anywhere = np.random.default_rng(0).uniform(-5, 5, (200, 2)).astype(np.float32)
    for policy in (result.policy, gr.load(tmp_path / "fix.zip", centre, forbid=forbid)):
        assert all(map(is_within, anywhere, policy.predict(anywhere)[0], strict=True))


@pytest.mark.parametrize(("name", "counter"), [("max_failures", "failures"), ("max_resets", "resets")])
@pytest.mark.parametrize("most", [1, 4, 7])
def test_failures_and_resets_stop_at_their_cap_and_are_printed(name, counter, most):
    env = Watched(Plane(pit=True, continuous=True))
    result = gr.repair(beeline, env, seed=0, **{name: most})
    assert getattr(env, counter) == most
    assert f"{env.resets} resets, {env.failures} failed episodes" in str(result)
    assert f"{name} was reached." in result.notes


def test_an_episode_that_the_operator_stops_is_a_failure():
    session, env = begin("corrections", max_failures=3)
    result = work(session, env, most=2)
    assert (result.failed_episodes, result.resets, result.before.rate) == (3, 3, 0)


def test_the_time_limit_cuts_an_episode_that_then_counts_for_nothing(monkeypatch, tmp_path):
    session, env = begin("corrections", time_limit=1000)
    failures = work(session, env, 3).failed_episodes
    episode = run(session.ask(), env, most=2)
    with monkeypatch.context() as later:
        later.setattr(log.Log, "seconds_left", 0.0)
        session.tell(episode)
    result = session.result()
    assert session.ask() is None
    assert (result.env_steps, result.failed_episodes, result.notes[0]) == (
        32,
        failures,
        "The time limit was reached.",
    )
    session.save(tmp_path / "session")
    assert gist(gr.load(tmp_path / "session", centre).result()) == gist(result)


def test_the_time_limit_ends_an_episode_that_never_would():
    endless = gym.make("Pendulum-v1", max_episode_steps=-1)
    result = gr.repair(lambda observation: [0.0], endless, budget=10**9, time_limit=0.05)
    assert (result.status, result.notes[0]) == ("inconclusive", "The time limit was reached.")
