import copy
import math
import random
from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from corridor import JUMP, WALK, Corridor, careful, lucky, mend_after, never, walk, wander
from hypothesis import given
from hypothesis import strategies as st

from gym_restructure.experiments.runs import checkpoint_steps, run_method
from gym_restructure.experiments.scenarios import Scenario
from gym_restructure.experiments.scoring import Scorer
from gym_restructure.reports.starts import held_out_starts
from gym_restructure.tabular import QRule, TabularAgent


def corridor(**fields):
    return Scenario(
        **{"name": "corridor", "make_env": Corridor, "budget": 256, "old_policy": lambda _: walk} | fields
    )


def first_cells(seed):
    return np.array([Corridor().reset(seed=start)[0] for start in held_out_starts(seed, 100)])


def test_a_run_is_charged_exactly_the_steps_and_failures_in_its_own_env():
    outcomes = []

    class Watched(gym.Wrapper):
        def step(self, action):
            outcome = super().step(action)
            outcomes.append((outcome[2], outcome[2] and not outcome[4]["is_success"]))
            return outcome

    def method(run):
        run.env = Watched(run.env)
        never(run)

    curve = run_method(corridor(), method, seed=0).curve
    assert [point.steps for point in curve] == [0, *checkpoint_steps(256)]
    assert len(outcomes) == 256
    assert (curve[-1].episodes, curve[-1].failed_episodes) == tuple(np.sum(outcomes, axis=0))
    assert {point.success for point in curve} == {np.mean(first_cells(0) > 1)}


def test_an_episode_given_up_halfway_counts_as_failed():
    def method(run):
        while run.env.reset()[0] != 0:
            pass
        run.env.step(WALK)
        run.env.reset()

    assert run_method(corridor(), method, seed=0).curve[-1][:3] == (1, 1, 1)


def test_a_run_stops_once_it_has_stayed_recovered():
    def method(run):
        wander(run, 40)
        run.watch(careful)
        never(run)

    record = run_method(corridor(), method, seed=0)
    assert (record.recovery(0.99).steps, record.curve[-1].steps) == (45, 64)
    assert run_method(corridor(), method, seed=0, stop_at=math.inf).curve[-1].steps == 256


def test_a_held_method_is_charged_its_exact_steps_and_cannot_pass_the_budget():
    assert [point.steps for point in run_method(corridor(), mend_after, seed=0).curve] == [0, 40]
    greedy = run_method(corridor(), partial(mend_after, steps=1000), seed=0)
    assert greedy.curve[-1].steps == 256
    assert greedy.recovery(0.99) is None


def test_a_method_that_catches_exceptions_is_stopped_too():
    def method(run):
        for _ in range(1000):
            try:
                wander(run, 1)
            except Exception:
                pytest.fail("The end of the run was caught.")

    assert run_method(corridor(), method, seed=0).curve[-1].steps == 256


def test_starts_kept_counts_only_the_starts_that_worked():
    cells = first_cells(3)
    harmful = run_method(corridor(), lambda run: run.watch(lambda cell: JUMP), seed=3)
    assert [(point.success, point.kept) for point in harmful.curve] == [(np.mean(cells > 1), 1), (0, 0)]
    assert harmful.mended is None
    mended = run_method(corridor(), mend_after, seed=3).mended
    assert Corridor().reset(seed=mended["start"])[0] < 2
    assert mended["actions"][-3:] == [JUMP, WALK, WALK]


def test_stages_lead_a_compiled_loop_from_checkpoint_to_checkpoint():
    def method(run):
        for steps in run.stages():
            run.charge(steps, episodes=2, failed_episodes=1)

    curve = run_method(corridor(), method, seed=0).curve
    assert [point.steps for point in curve[1:]] == checkpoint_steps(256)
    assert curve[-1].failed_episodes == len(curve) - 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda run: run.charge(257), "budget is 256"),
        (lambda run: list(run.stages()), "took no steps"),
        (lambda run: copy.deepcopy(run.env), "would not be counted"),
        (lambda run: run.watch(3), "3 is not a policy"),
    ],
)
def test_a_method_that_breaks_the_protocol_is_told(method, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run_method(corridor(), method, seed=0)


def test_a_plain_agent_must_name_its_policy():
    with pytest.raises(ValueError, match=r"run\.watch"):
        run_method(corridor(old_policy=None), never, seed=0)


def test_global_generators_are_seeded_for_the_run_and_put_back():
    curves = []
    for outside in (1, 2):
        np.random.seed(outside)
        random.seed(outside)
        curves.append(run_method(corridor(), lucky, seed=5).curve)
        assert np.random.random() == np.random.RandomState(outside).random()
        assert random.random() == random.Random(outside).random()
    assert curves[0] == curves[1]


@given(st.integers(1, 10**9), st.integers(1, 8))
def test_checkpoints_rise_to_the_budget(budget, per_doubling):
    steps = checkpoint_steps(budget, per_doubling)
    assert steps[0] >= 1
    assert steps[-1] == budget
    assert steps[0] <= 32
    assert all(late <= 2 ** (1 / per_doubling) * (early + 1) + 1 for early, late in pairwise(steps))


def test_an_sb3_agent_is_scored_side_by_side_as_it_would_be_singly():
    from stable_baselines3 import PPO

    make_env = partial(gym.make, "CartPole-v1", max_episode_steps=30)
    agent = PPO("MlpPolicy", make_env(), seed=1)
    scorer = Scorer(make_env, held_out_starts(0, 60), lambda episode: len(episode) > 9)
    singly = scorer.score(lambda observation: agent.predict(observation, deterministic=True)[0])
    assert len(set(singly.returns)) > 1
    np.testing.assert_array_equal(scorer.score(agent), singly)


def test_a_recurrent_policy_is_scored_with_its_state():
    from sb3_contrib import RecurrentPPO

    make_env = partial(gym.make, "Pendulum-v1", max_episode_steps=5)
    agent = RecurrentPPO("MlpLstmPolicy", make_env(), seed=0, policy_kwargs={"lstm_hidden_size": 8})
    scorer = Scorer(make_env, [1, 2], lambda episode: True)
    singly = [scorer.play(agent, start).total_reward for start in (1, 2)]
    assert scorer.score(agent).returns == pytest.approx(singly, rel=1e-8)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "BlocksWorld-v0"])
def test_reusing_unchanged_episodes_changes_no_score(env_id):
    make_env, starts = partial(gym.make, env_id), held_out_starts(0, 40)
    agent, scorer = TabularAgent(QRule(), make_env(), seed=0), Scorer(make_env, starts)
    scores = set()
    for _ in range(12):
        score = scorer.score(agent.learn(300))
        np.testing.assert_array_equal(score, Scorer(make_env, starts).score(agent))
        scores.add(score.returns.sum())
    assert len(scores) > 2


@pytest.mark.parametrize("replays", [True, False])
def test_episodes_are_reused_only_in_an_env_that_replays(replays):
    resets = []

    class Noisy(Corridor):
        def reset(self, *, seed=None, options=None):
            resets.append(seed)
            return super().reset(seed=seed if replays else len(resets))

    scorer = Scorer(Noisy, held_out_starts(0, 20))
    agent = TabularAgent(QRule(), Corridor(), seed=0)
    scorer.score(agent)
    before = len(resets)
    scorer.score(agent)
    assert len(resets) - before == (0 if replays else 20)
