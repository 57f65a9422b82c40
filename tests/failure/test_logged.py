from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from hazards import Guess, builder, changed_blocks, zero

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.wrappers import PreconditionGateWrapper


def log(env, count, policy=zero):
    return [Runner(env).play(Actor(policy, env.action_space), seed) for seed in range(count)]


def right_half():
    return Guess(spaces.Box(-1, 1, (2,)), lambda observation: observation[0] > 0.3)


def test_rules_from_a_file_alone_serve_a_gate_and_survive_saving(tmp_path):
    rows = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    np.savez(
        tmp_path / "log.npz",
        observations=rows,
        next_observations=rows,
        actions=np.zeros(600, int),
        terminals=np.ones(600),
        is_success=rows[:, 0] < 0.3,
    )
    failure = gr.learn_failure(zero, episodes=gr.read_episodes(tmp_path / "log.npz"))
    assert [failure(np.array([x, 0.5])) for x in (-1, 0.28, 0.32, 1)] == [False, False, True, True]
    assert "(600 from the log; 0 env steps; stopped because the log ended)" in str(failure)
    failure.save(tmp_path / "failure.zip")
    gate = PreconditionGateWrapper(right_half(), zero, gr.load(tmp_path / "failure.zip", zero))
    for seed in range(20):
        observation, _ = gate.reset(seed=seed)
        assert (gate.step(1)[4]["controller"] == "new") == (observation[0] > 0.3)
    with pytest.raises(ValueError, match="observation_space"):
        PreconditionGateWrapper(Guess(spaces.Box(-1, 1, (3,))), zero, failure)


@pytest.mark.parametrize(
    ("space", "fails"),
    [
        (spaces.Discrete(6), lambda o: o in (1, 4)),
        (spaces.Dict(gear=spaces.Discrete(3), brake=spaces.MultiBinary(1)), lambda o: o["gear"] == 2),
        (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), lambda o: o == (1, 1)),
    ],
)
def test_the_spaces_are_read_from_the_log(space, fails):
    env = Guess(space, fails)
    failure = gr.learn_failure(zero, episodes=log(env, 200))
    assert all(failure(state) == fails(state) for state in (space.sample() for _ in range(30)))
    PreconditionGateWrapper(env, zero, failure).reset()


def test_a_log_saves_steps_and_a_long_one_saves_all():
    steps = [
        gr.learn_failure(zero, right_half(), episodes=log(right_half(), count), seed=999).report.env_steps
        for count in (0, 100, 1000)
    ]
    assert steps[0] > steps[1] > steps[2] == 0


@pytest.mark.parametrize("examples", [None, 100])
def test_an_env_with_no_budget_lends_only_its_description(examples):
    episodes, env = log(changed_blocks(), 60, builder), changed_blocks()
    env.reset = env.step = None
    failure = gr.learn_failure(builder, env, episodes=episodes, budget=0, examples=examples)
    assert "on(" in "".join(failure.clauses)
    assert [failure(e.observations[0]) for e in episodes] == [not e.info["is_success"] for e in episodes]


def test_a_log_is_read_against_the_envs_spaces():
    episodes, env = log(changed_blocks(), 60, builder), changed_blocks()
    as_text = [replace(each, observations=np.array(each.observations, float)) for each in episodes]
    failure = gr.learn_failure(builder, env, episodes=as_text, budget=0)
    assert [failure(e.observations[0]) for e in episodes] == [not e.info["is_success"] for e in episodes]
    episodes[7].actions[0] = 99
    with pytest.raises(ValueError, match="Episode 7 has the action 99"):
        gr.learn_failure(builder, env, episodes=episodes, budget=0)


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        (None, "nothing to learn from"),
        ("log.npz", "read_episodes"),
        ([gr.Episode([0, 1], [0], [0.0])], "terminated or were truncated"),
        ([gr.Episode([0], [0], terminated=True)], "one observation more"),
        ([gr.Episode([0, 1], [0], [1.0], terminated=True)], "say what success is"),
        ([gr.Episode([[np.nan], [0.0]], [0], terminated=True, info={"success": 1})], "NaN"),
    ],
)
def test_bad_logs_are_named(episodes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gr.learn_failure(zero, episodes=episodes)
