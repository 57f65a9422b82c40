"""`repair`, with its defaults, on one change of each kind."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformAction, TransformObservation
from repair_worlds import Plane, Unseeded, beeline, blocks, lake, lake_policy, outcomes, stacker, zigzag

import gym_restructure as gr


def test_a_relational_rule_learned_on_4_blocks_holds_on_10():
    result = gr.repair(stacker, blocks(4), budget=480, seed=0)
    assert result.status == "repaired"
    (clause,) = result.clauses
    assert clause.startswith("instead(S,putdown(X)) :- ")
    assert "putdown(X) instead" in str(result)
    assert outcomes(stacker, blocks(10)).mean() < 0.6
    assert outcomes(result.policy.transfer(stacker, blocks(10)), blocks(10)).all()


def test_replays_are_checked_and_not_needed():
    assert gr.repair(stacker, blocks(6), seed=0).replays
    result = gr.repair(stacker, Unseeded(blocks(6)), seed=0)
    assert not result.replays
    assert outcomes(result.policy, blocks(6)).all()


def test_a_new_hole_on_the_only_route():
    def down_then_right(state):
        return 1 if state < 12 else 2

    changed = lake(["SFFF", "FFFF", "HFFF", "FFFG"])
    result = gr.repair(down_then_right, changed, seed=0)
    assert result.history[-1][0] < 60
    assert outcomes(result.policy, changed, episodes=1).all()


def test_a_new_hole_on_slippery_ice():
    old = lake_policy(("SFFF", "FFFF", "FFFF", "FFFG"), slippery=True)
    changed = lake(["SFFF", "FFFF", "HFFF", "FFFG"], slippery=True)
    result = gr.repair(old, changed, seed=0)
    assert outcomes(old, changed).mean() < 0.7
    assert outcomes(result.policy, changed).mean() > 0.93


def test_a_penalty_that_ends_nothing():
    class Toll(gym.Wrapper):
        def step(self, action):
            state, reward, *rest = self.env.step(action)
            return state, reward - 5 * (state == 8), *rest

    changed = Toll(lake(["SFFF", "FFFF", "FFFF", "FFFG"]))
    result = gr.repair(lambda state: 1 if state < 12 else 2, changed, seed=0)
    assert outcomes(result.policy, changed, episodes=1).all()


@pytest.mark.parametrize("wrapper", [gym.Wrapper, Unseeded])
def test_a_hazard_in_a_continuous_world(wrapper):
    def features(observation):
        return {"x": observation[0], "y": observation[1]}

    result = gr.repair(zigzag, wrapper(Plane(pit=True)), features=features, seed=0)
    before, after = outcomes(zigzag, Plane(pit=True)), outcomes(result.policy, Plane(pit=True))
    assert before.mean() < 0.5
    assert after.mean() >= 0.95
    assert after[before].all()
    assert len(result.clauses) <= 6


def test_swapped_continuous_controls_are_named():
    changed = TransformAction(Plane(continuous=True), lambda action: np.array([action[0], -action[1]]), None)
    result = gr.repair(beeline, changed, seed=0)
    assert result.explanations == ["Reverse the sign of action[1]."]
    assert outcomes(result.policy, changed).all()


def test_a_survival_task_with_reversed_controls():
    changed = TransformAction(gym.make("CartPole-v1", max_episode_steps=100), lambda action: 1 - action, None)
    result = gr.repair(
        lambda obs: int(obs[2] + 0.2 * obs[3] > 0),
        changed,
        success=lambda episode: not episode.terminated,
        seed=0,
    )
    assert result.clauses == ["instead(S,1) :- old_action(S,0).", "instead(S,0) :- old_action(S,1)."]


def test_a_goal_that_no_episode_has_reached_yet():
    def timid(observation):
        return 2 if observation[1] > 0 or observation[0] < -0.6 else 0

    changed = gym.make("MountainCar-v0")
    changed.unwrapped.force = 0.0007
    result = gr.repair(timid, changed, success=lambda episode: episode.terminated, seed=0)
    assert result.before.rate == 0
    assert outcomes(result.policy, changed, result.success, episodes=20).mean() >= 0.9


def test_observations_too_wide_for_a_model_are_repaired_by_detours():
    def widen(env):
        return TransformObservation(env, lambda obs: np.resize(obs, 80), gym.spaces.Box(-1, 1, (80,)))

    def features(observation):
        return {"x": observation[0], "y": observation[1]}

    result = gr.repair(zigzag, widen(Plane(pit=True)), features=features, seed=0)
    assert outcomes(result.policy, widen(Plane(pit=True))).mean() >= 0.9


def test_a_policy_that_raises_on_imagined_states_is_still_repaired():
    seen = set()

    class Remembering(gym.ObservationWrapper):
        def observation(self, observation):
            seen.add(observation.tobytes())
            return observation

    def only_real(observation):
        assert observation.tobytes() in seen
        return beeline(observation)

    changed = TransformAction(Plane(continuous=True), lambda action: -action, None)
    assert gr.repair(only_real, Remembering(changed), seed=0).status == "repaired"


def test_states_that_no_rule_tells_apart_go_to_a_table():
    changed = lake(["SFFF", "FFFF", "HFFF", "FFFG"])
    result = gr.repair(
        lambda state: 1 if state < 12 else 2, changed, features=lambda state: {"ice": True}, seed=0
    )
    assert "learned table" in str(result)
    assert outcomes(result.policy, changed, episodes=1).all()


def test_multi_discrete_actions_and_dict_observations():
    def wrap(env):
        env = TransformAction(env, lambda bits: int(2 * bits[0] + bits[1]), gym.spaces.MultiDiscrete([2, 2]))
        space = gym.spaces.Dict({"row": gym.spaces.Discrete(4), "column": gym.spaces.Discrete(4)})
        return TransformObservation(env, lambda state: {"row": state // 4, "column": state % 4}, space)

    changed = wrap(lake(["SFFF", "FFFF", "HFFF", "FFFG"]))
    result = gr.repair(lambda obs: [0, 1] if obs["row"] < 3 else [1, 0], changed, seed=0)
    assert outcomes(result.policy, changed, episodes=1).all()


def test_a_chain_of_prerequisites_is_followed_by_one_rule():
    class Jobs(gym.Env):
        """Five jobs, each of which may wait for one other. Starting a job too early is fatal."""

        observation_space, action_space = gym.spaces.MultiDiscrete([[6] * 5, [2] * 5]), gym.spaces.Discrete(5)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            order = self.np_random.permutation(5)
            self.state = np.array([[5] * 5, [1] * 5])
            self.state[0, order[1:]] = np.where(self.np_random.random(4) < 0.6, order[:-1], 5)
            return self.state.copy(), {}

        def step(self, job):
            waits_for, undone = self.state
            too_early = bool(waits_for[job] < 5 and undone[waits_for[job]])
            undone[job] = too_early
            won = not undone.any()
            return self.state.copy(), float(won), won or too_early, False, {"is_success": won}

    def facts(state):
        yield from (("after", f"j{job}", f"j{other}") for job, other in enumerate(state[0]) if other < 5)
        yield from (("undone", f"j{job}") for job in np.flatnonzero(state[1]))

    modes = "modeb(*, after(-job,-job,+state)). modeb(*, undone(-job,+state)). modeb(1, run(-job,+state))."
    description = gr.Description(facts, modes, action=lambda job: ("run", f"j{job}"))
    env = gym.wrappers.TimeLimit(Jobs(), 10)
    result = gr.repair(lambda state: state[1].argmax(), env, features=description, seed=0)
    assert len(result.clauses) == 1
    assert outcomes(result.policy, env).all()


def test_a_noisy_state_from_which_every_action_ends_the_episode():
    class Bandit(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, arm):
            won = bool(self.np_random.random() < (0.2, 0.1, 0.9)[arm])
            return 0, float(won), True, False, {"is_success": won}

    assert gr.repair(lambda state: 0, Bandit(), seed=0).policy.predict(0)[0] == 2
