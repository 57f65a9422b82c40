"""Verdicts claim only what whole episodes have shown."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from repair_worlds import Cart, centring, lake, repair_with
from scipy.stats import binomtest, ttest_1samp

import gym_restructure as gr
from gym_restructure.core.objectives import Objective
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import NO_FIX, Predictor
from gym_restructure.repairing import MeanReturn, SuccessRate
from gym_restructure.repairing.betting import SHARES, BettingTest
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.gains import evidence_of_gain
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Proposal
from gym_restructure.repairing.summary import _chosen
from gym_restructure.repairing.verifier import Verifier


class Gamble(gym.Env):
    """One step. Action 1 wins with `chance`, and action 0 with `old_chance`. A loss may have a `penalty`."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, chance, old_chance=0.0, penalty=None):
        self.chances, self.penalty = (old_chance, chance), penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        won = bool(self.np_random.random() < self.chances[action])
        if self.penalty is None:
            return 1, float(won), True, False, {"is_success": won}
        return 1, 100.0 if won else -self.penalty * action, True, False, {}


def statuses(env, runs=40, budget=700, **settings):
    return [gr.repair(lambda obs: 0, env, budget, seed=seed, **settings).status for seed in range(runs)]


@given(st.lists(st.booleans(), max_size=8), st.floats(0.05, 0.95))
def test_a_bet_is_fair_at_the_goal(history, goal):
    def wealth(scores):
        test = BettingTest(goal, alpha=1.0)
        for score in scores:
            test.add(score, floor=0.0)
        return test._wealth.sum()

    assert goal * wealth([*history, 1]) + (1 - goal) * wealth([*history, 0]) == pytest.approx(wealth(history))
    assert SHARES.sum() == pytest.approx(1)


def test_watching_a_test_does_not_raise_its_error_rate():
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(200):
        test = BettingTest(0.8, alpha=0.1)
        wrong += any(test.add(score, 0.0) or test.is_shown for score in rng.random(150) < 0.8)
    assert 0 < wrong <= 20


@pytest.mark.parametrize("is_success", [False, True])
def test_watching_two_records_grow_seldom_shows_a_gain_that_is_not_there(is_success):
    rng = np.random.default_rng(0)

    def shows_a_gain(gain):
        new, old = Candidate(NO_FIX), Candidate(NO_FIX)
        for _ in range(30):
            for record, lift in ((new, gain), (old, 0)):
                score = rng.normal(lift)
                record.add(Trial(gr.Episode([]), None, [], 0), float(score > 0 if is_success else score))
            if evidence_of_gain(new, old, is_success) >= 1 / 0.1:
                return True
        return False

    assert sum(shows_a_gain(0) for _ in range(80)) <= 8
    assert sum(shows_a_gain(1.5) for _ in range(20)) >= 16


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_few_unlucky_episodes_do_not_outweigh_a_trusted_twin(is_trusted):
    verifier = Verifier(Log(centring, Describer.for_env(Cart()), Objective(), 1, 0, 100))
    fix = Predictor(1, ((np.zeros((3, 2)), np.zeros(2)),))
    proposal = Proposal(fix, predicted=80, unfixed=0, spread=100, is_trusted=is_trusted)
    candidate = verifier.enter(proposal, "the twin")

    def play(who, *returns):
        for earned in returns:
            verifier.add(who, Trial(gr.Episode([0, 0], [0], [earned], terminated=True), who.fix, [], 1))

    play(verifier.old, 100, -60, 80)
    play(candidate, 60, -140, -40)
    assert (verifier.leader is candidate) == is_trusted
    play(verifier.old, *[100, -60, 80] * 4)
    play(candidate, *[60, -140, -40] * 4)
    assert verifier.leader is verifier.old


@pytest.mark.parametrize("changed_steps", [0, 1])
def test_a_lucky_fix_that_never_acted_is_not_handed_over(changed_steps):
    verifier = Verifier(Log(centring, Describer.for_env(Cart()), Objective(), 1, 0, 100))
    candidate = verifier.enter(Proposal(Predictor(1, ((np.zeros((3, 2)), np.zeros(2)),))), "a search")
    for earned in [100, -60, 80] * 4:
        for who, luck in (verifier.old, 0), (candidate, 50):
            episode = gr.Episode([0, 0], [0], [earned + luck], terminated=True)
            verifier.add(who, Trial(episode, who.fix, [], changed_steps * bool(who.fix)))
    assert verifier.leader is candidate
    assert _chosen(verifier) is (candidate if changed_steps else verifier.old)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Gamble(0.88), {}),
        (Gamble(0.88, old_chance=0.88), {}),
        (Gamble(0.98), {"level": 0.99}),
        (Gamble(0.97, penalty=1000), {"target": 70}),
    ],
)
def test_a_goal_that_cannot_be_reached_is_seldom_claimed(env, settings):
    said = statuses(env, **settings)
    assert said.count("repaired") + said.count("nothing broken") <= 2


def test_a_goal_that_is_reached_is_claimed_with_its_level():
    result = gr.repair(lambda obs: 0, Gamble(0.8), level=0.6, seed=0)
    assert (result.status, result.level, result.target) == ("repaired", 0.6, None)
    assert "success is at least 60%, with 95% confidence" in str(result)


def test_a_gain_short_of_the_goal_is_an_improvement_and_no_gain_is_none():
    assert set(statuses(Gamble(0.7, old_chance=0.1), runs=5)) == {"improved"}
    assert statuses(Gamble(0.5, old_chance=0.5), runs=20).count("improved") <= 1


def test_logs_that_were_picked_for_their_failures_show_no_gain():
    failure = gr.Episode([0, 1], [0], [0.0], terminated=True, info={"is_success": False})
    assert statuses(Gamble(0.5, 0.5), runs=10, episodes=[failure] * 200).count("improved") <= 1


def test_too_few_episodes_show_nothing_and_the_best_fix_is_still_returned():
    healthy = gr.repair(lambda obs: 1, Gamble(1.0), budget=20, seed=0)
    assert healthy.status == "inconclusive"
    assert "more steps" in str(healthy)
    result = gr.repair(lambda obs: 0, Gamble(1.0), budget=5, seed=0)
    assert (result.status, result.policy.predict(0)[0]) == ("unverified", 1)


def test_one_start_and_no_visible_luck_take_as_many_episodes_as_any_env():
    result = gr.repair(lambda state: 2, lake(["SH", "FG"]), success=lambda e: e.total_reward > 0, seed=0)
    assert result.status == "repaired"
    assert 0.9**result.after.episodes < 0.05


def test_the_specs_threshold_is_a_mean():
    env = Gamble(0.9, penalty=0)
    env.spec = gym.envs.registration.EnvSpec("Gamble-v0", reward_threshold=70)
    result = gr.repair(lambda obs: 1, env, seed=0)
    assert (result.status, result.target, result.before.episodes) == ("nothing broken", 70, 0)
    assert "assumes that no episode returns less than 0" in str(result)


def test_with_no_flag_and_no_target_nothing_is_called_repaired():
    result = repair_with(["corrections"], centring, Cart(slope=2), budget=3000)
    assert (result.status, result.target) == ("improved", None)
    assert result.return_after.low > result.return_before.high


def test_when_nothing_helps_it_says_what_was_tried_and_what_to_do():
    text = str(gr.repair(lambda state: 2, lake(["SH", "HG"]), seed=0))
    assert "Tried: rules from exploring (" in text
    assert "Next: " in text


@given(st.integers(1, 200).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_success_intervals_are_clopper_and_pearsons(counts):
    rate = SuccessRate(*counts)
    assert (rate.low, rate.high) == pytest.approx(tuple(binomtest(*counts).proportion_ci()), abs=1e-8)


def test_return_intervals_are_students():
    returns = [3.0, 7.0, 4.0, 10.0]
    mean = MeanReturn.of(returns)
    assert (mean.low, mean.high) == pytest.approx(tuple(ttest_1samp(returns, 0).confidence_interval()))
