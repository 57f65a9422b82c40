"""What `repair` promises whatever the env: budget, no harm, honesty, repeatability and clear errors."""

import json
import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repair_worlds import Counted, Plane, blocks, lake, outcomes, repair_with, stacker, zigzag

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.envs.blocks import all_states


@settings(max_examples=25)
@given(budget=st.integers(1, 400), seed=st.integers(0, 99))
def test_every_step_is_counted_and_the_budget_holds(budget, seed):
    env = Counted(blocks())
    result = gr.repair(stacker, env, budget=budget, seed=seed)
    assert result.env_steps == env.steps <= budget
    json.dumps(result.to_json(), allow_nan=False)
    assert ("Success after" in str(result)) == bool(result.explanations)


def test_outside_the_patch_the_action_is_the_old_one():
    policy = gr.repair(stacker, blocks(), seed=0).policy
    for state in map(np.array, all_states(4)):
        block, target = divmod(stacker(state), 4)
        is_forbidden = block != target and state[block] != 4
        assert policy.predict(state)[0] == (5 * block if is_forbidden else stacker(state))


def test_a_working_policy_is_left_alone():
    result = gr.repair(stacker, blocks(changed=False), seed=0)
    assert (result.status, result.clauses, result.before.rate) == ("nothing broken", [], 1.0)
    assert result.env_steps < 1000
    assert "Nothing is broken" in str(result)


def test_an_impossible_task_returns_the_old_behaviour():
    result = gr.repair(lambda state: 2, lake(["SFH", "FHF", "HFG"]), seed=0)
    assert (result.status, result.clauses) == ("nothing helped", [])
    assert result.env_steps < 10_000
    assert [result.policy.predict(state)[0] for state in range(9)] == [2] * 9


def test_a_patch_that_trades_working_starts_for_others_is_refused():
    class TwoDoors(gym.Env):
        """The right door is 1 from three starts in four, and nothing observed tells which start it is."""

        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.door = int(self.np_random.random() < 0.75)
            return self.np_random.random(1, np.float32), {}

        def step(self, action):
            won = action == self.door
            return np.full(1, won, np.float32), float(won), True, False, {"is_success": won}

    class Opaque(gym.ObservationWrapper):
        observation_space = gym.spaces.Box(0, 1, (100,))

        def observation(self, observation):
            return np.repeat(observation, 100)

    result = gr.repair(lambda observation: 0, Opaque(TwoDoors()), budget=600, seed=0)
    assert result.clauses == [] and "keep_starts=False" in str(result)
    result = repair_with(["corrections"], lambda _: 0, Opaque(TwoDoors()), 600, keep_starts=False)
    assert outcomes(result.policy, Opaque(TwoDoors())).mean() > 0.65


@pytest.mark.parametrize("step", [3, 100])
def test_ctrl_c_reaches_the_caller_with_the_work_so_far(step):
    env = Counted(blocks(), interrupt_at=step)
    with pytest.raises(KeyboardInterrupt) as caught:
        gr.repair(stacker, env, seed=0)
    assert caught.value.result.env_steps == step
    assert outcomes(caught.value.result.policy, blocks()).all() == (step == 100)
    result = gr.resume(caught.value.session, env)
    assert (result.status, result.env_steps) == ("repaired", env.steps)


def test_the_same_seed_gives_the_same_repair_and_global_randomness_is_untouched():
    before = random.getstate(), np.random.get_state()[1].tolist()
    first, second = (gr.repair(zigzag, Plane(pit=True), budget=600, seed=3) for _ in range(2))
    assert first.clauses
    assert (first.clauses, first.env_steps, first.after) == (second.clauses, second.env_steps, second.after)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_success_after_is_measured_on_starts_that_came_after_the_patch():
    seeds = []

    class Logged(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return self.env.reset(seed=seed)

    result = gr.repair(stacker, Logged(blocks()), seed=0)
    assert len(set(seeds)) >= result.after.episodes + 2
    assert result.resets == len(seeds)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"budget": 0}, ValueError, "budget=0"),
        ({"budget": 2.5}, ValueError, "budget=2.5"),
        ({"level": 1}, ValueError, "level=1"),
        ({"target": float("nan")}, ValueError, "target=nan"),
        ({"time_limit": 0}, ValueError, "time_limit=0"),
        ({"max_failures": 0}, ValueError, "max_failures=0"),
        ({"max_deviation": 0.1}, ValueError, "continuous actions"),
        ({"forbid": [1]}, TypeError, "forbid="),
        ({"env_before": blocks(5)}, ValueError, "env_before's observation_space"),
        ({"env": None}, ValueError, "pass episodes="),
        ({"seed": -1}, ValueError, "seed=-1"),
        ({"success": 0.9}, TypeError, "success=0.9"),
        ({"success": lambda episode: None}, TypeError, "return missing"),
        ({"features": ["x"]}, TypeError, "features="),
        ({"old_policy": "model.zip"}, TypeError, "not a policy"),
        ({"old_policy": lambda observation: 99}, ValueError, "Invalid action 99"),
        ({"env": "BlocksWorld-v0"}, TypeError, "single Gymnasium env"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        gr.repair(**{"old_policy": stacker, "env": blocks(), **arguments})


def test_bad_envs_are_named():
    def still(observation):
        return np.zeros(1)

    with pytest.raises(ValueError, match="time limit"):
        gr.repair(still, gym.make("Pendulum-v1", max_episode_steps=-1), budget=2000)
    with pytest.raises(ValueError, match="infinity in its observation"):
        gr.repair(zigzag, gym.wrappers.TransformObservation(Plane(), lambda obs: obs + np.inf, None))
    with pytest.raises(ValueError, match="reward nan"):
        gr.repair(zigzag, gym.wrappers.TransformReward(Plane(), lambda reward: np.nan))
    with pytest.raises(ValueError, match="NaN"):
        gr.repair(zigzag, gym.wrappers.TransformObservation(Plane(), lambda obs: obs * np.nan, None))


def test_the_old_policys_episodes_are_whole_and_its_own():
    for seed in range(5):
        result = gr.repair(stacker, blocks(), seed=seed)
        runner = Runner(blocks())
        for episode, succeeded in result.old_episodes:
            assert succeeded == result.success(
                runner.play(Actor(stacker, runner.env.action_space), episode.seed)
            )


def test_a_second_repair_keeps_to_the_first_ones_limits():
    def left_of_the_hole(state, action):
        return state == 0 and action == 1

    first = gr.repair(lambda state: 2, lake(["SFG", "FFF"]), forbid=left_of_the_hole, seed=0).policy
    # The only way round the new hole begins with the forbidden action.
    assert gr.repair(first, lake(["SHG", "FFF"]), budget=2000, seed=0).policy.predict(0)[0] != 1
    assert gr.repair(lambda state: 2, lake(["SHG", "FFF"]), budget=2000, seed=0).policy.predict(0)[0] == 1
