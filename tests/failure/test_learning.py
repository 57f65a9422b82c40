import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hazards import ABOVE, Guess, builder, changed_blocks, outcomes_by_start, zero

import gym_restructure as gr
from gym_restructure.core import episodes
from gym_restructure.failure import dead_ends, evidence
from gym_restructure.ilp import learn, read_problem

SQUARE = spaces.Box(-1, 1, (2,))


def agreement(failure, env, samples=300):
    env.observation_space.seed(99)
    observations = [env.observation_space.sample() for _ in range(samples)]
    return np.mean([failure(observation) == bool(env.fails(observation)) for observation in observations])


@pytest.mark.parametrize(("n_blocks", "least"), [(4, 0.95), (6, 0.90)])
def test_the_default_finds_where_blocks_fail(n_blocks, least):
    env = changed_blocks(n_blocks)
    failure = gr.learn_failure(builder, env, seed=0)
    outcomes = outcomes_by_start(lambda observation, _: builder(observation), env)
    right = {
        won: [failure(start) != won for start in outcomes if outcomes[start] == won] for won in (True, False)
    }
    assert (np.mean(right[True]) + np.mean(right[False])) / 2 >= least
    assert failure.report.balanced_accuracy >= least
    assert failure.report.accuracy > failure.report.majority_accuracy


def test_the_papers_sampling_stops_at_the_fixed_count_and_counts_every_step(tmp_path):
    env = gym.wrappers.RecordEpisodeStatistics(changed_blocks(), buffer_length=1000)
    failure = gr.learn_failure(builder, env, examples=100, seed=0)
    report = failure.report
    assert (report.episodes, report.env_steps) == (len(env.length_queue), sum(env.length_queue))
    failed, won = (
        [each.steps for each in report.outcomes if each.succeeded == sign] for sign in (False, True)
    )
    last = won if report.outcomes[-1].succeeded else failed
    assert sum(last[:-1]) + len(last) - 1 < 100 <= min(sum(failed) + len(failed), sum(won) + len(won))
    assert sum(rule.support for rule in failure.rules) == sum(failed)
    assert {rule.confidence for rule in failure.rules} == {1}
    for name in ("examples.pl", "examples.b"):
        failure.export_examples(tmp_path / name)
        problem = read_problem(tmp_path / name)
        assert (len(problem.positives), len(problem.negatives)) == (sum(failed), sum(won))
        assert learn(problem.modes, problem.positives, problem.negatives, problem.background).rules


def test_without_generalising_or_successes_it_does_not_claim_to_hold_always():
    failure = gr.learn_failure(zero, Guess(SQUARE, lambda _: True), generalise=False, max_episodes=5, seed=0)
    assert not failure(np.zeros(2, np.float32))
    assert "always" not in str(failure)


def test_a_mode_may_have_no_arguments():
    windy = gr.Description(lambda state: [("at", state)], "modeb(1, windy).", background="windy.")
    env = Guess(spaces.Discrete(2))
    assert gr.FailurePredicate.from_prolog("fail(S) :- windy, at(1,S).", zero, env, windy)(1)


def test_without_generalising_it_holds_only_where_failure_was_seen():
    env = changed_blocks()
    failure = gr.learn_failure(builder, env, examples=50, generalise=False, seed=0)
    outcomes = outcomes_by_start(lambda observation, _: builder(observation), env)
    flagged = [start for start in outcomes if failure(start)]
    assert len(flagged) == failure.report.distinct_failures == len(failure.rules)
    assert not any(outcomes[start] for start in flagged)


@pytest.mark.parametrize("examples", [None, 100])
@pytest.mark.parametrize(("fails", "words"), [(False, "never holds"), (True, "Fails always")])
def test_episodes_that_all_end_alike_give_a_constant_predicate(examples, fails, words):
    env = Guess(SQUARE, lambda _: fails)
    failure = gr.learn_failure(zero, env, examples=examples, seed=0)
    assert agreement(failure, env) == 1
    assert words in str(failure)
    assert failure.report.episodes == 300
    assert agreement(gr.FailurePredicate.from_prolog(str(failure), zero, env), env) == 1


@pytest.mark.parametrize(
    ("space", "fails", "name"),
    [
        (SQUARE, lambda o: o[1] < 0.2 and o[0] > -0.5, "obs_1"),
        (spaces.Box(0, 255, (20, 20), np.uint8), lambda o: o[3, 4] > 100, "obs_3_4"),
        (spaces.Discrete(12, start=-3), lambda o: o in (-2, 5, 7), "obs"),
        (spaces.MultiBinary(5), lambda o: o[1] and not o[3], "obs_3"),
        (spaces.Tuple([spaces.Discrete(3), SQUARE]), lambda o: o[0] == 1 and o[1][0] < 0.4, "obs_1_0"),
        (
            spaces.Dict(speed=spaces.Box(0, 1, ()), lane=spaces.Discrete(4), note=spaces.Text(3)),
            lambda o: o["speed"] > 0.7 or o["lane"] == 2,
            "speed",
        ),
    ],
)
def test_any_space_needs_no_description(space, fails, name):
    env = Guess(space, fails)
    failure = gr.learn_failure(zero, env, seed=0, max_episodes=1000)
    assert agreement(failure, env) >= 0.97
    assert f"{name}(S," in str(failure)


def test_features_give_one_readable_rule():
    env = Guess(SQUARE, lambda o: np.hypot(*o) < 0.6)
    failure = gr.learn_failure(
        zero, env, features=lambda o: {"radius": np.hypot(*o), "left": o[0] < 0}, seed=0
    )
    assert failure.clauses == ["fail(S) :- radius(S,V), V < 0.6."]
    assert failure.explanations[0].startswith("Fails when radius < 0.6 (support")


def test_rules_can_read_a_continuous_old_action():
    env = Guess(SQUARE, lambda o: o[0] * o[1] > 0, spaces.Box(-1, 1, (1,)))
    failure = gr.learn_failure(lambda o: [o[0] * o[1]], env, seed=0)
    assert "old_action_0(S,V)" in failure.clauses[0]
    assert agreement(failure, env) >= 0.97


def test_under_noise_it_flags_where_failure_is_likely_and_fears_a_miss_more():
    chances, rng = [0.02, 0.9, 0.15, 0.45, 0.0, 0.7], np.random.default_rng(0)
    failure = gr.learn_failure(zero, Guess(spaces.Discrete(6), lambda o: rng.random() < chances[o]), seed=0)
    assert [failure(state) for state in range(6)] == [False, True, False, True, False, True]
    assert all(0.35 < rule.confidence < 0.99 and rule.support > 10 for rule in failure.rules)


def test_noise_on_real_numbers_gives_few_rules():
    rng = np.random.default_rng(0)
    env = Guess(SQUARE, lambda o: rng.random() < (0.85 if o[0] > 0.3 else 0.1))
    failure = gr.learn_failure(zero, env, seed=0)
    env.fails = lambda o: o[0] > 0.3
    assert agreement(failure, env) >= 0.93
    assert len(failure.rules) <= 6


def test_on_a_slippery_lake_the_rules_match_the_exact_chances():
    route = np.array([1] * 8 + ([2] * 7 + [1]) * 6 + [2] * 8)
    lake = ["SSSSSSSS"] * 8
    lake[2], lake[7] = "SSSHSSSS", "SSSSSSSG"
    env = gym.make("FrozenLake8x8-v1", desc=lake, max_episode_steps=1000)
    chance = np.zeros(64)
    chance[19] = 1
    free = [state for state in range(63) if state != 19]
    for _ in range(300):
        for state in free:
            chance[state] = sum(p * chance[after] for p, after, _, _ in env.unwrapped.P[state][route[state]])
    failure = gr.learn_failure(
        route.__getitem__, env, success=lambda episode: episode.total_reward > 0, seed=0
    )
    likely, unlikely = (
        [s for s in free if test(chance[s])] for test in (lambda p: p > 0.45, lambda p: p < 0.2)
    )
    assert len(likely) >= 3
    assert all(failure(state) for state in likely)
    assert sum(failure(state) for state in unlikely) <= 1


def test_recursive_background_rules_are_used():
    class Buried(Guess):
        def reset(self, *, seed=None, options=None):
            self.observation, self.left = blocks.reset(seed=seed)[0], 1
            return self.observation, {}

    def a_is_above_d(below, block=0):
        return block < 5 and (below[block] == 3 or a_is_above_d(below, below[block]))

    blocks = changed_blocks(5)
    env = Buried(blocks.observation_space, a_is_above_d)
    env.observation_space.sample = lambda: env.observation
    plain = blocks.unwrapped.description
    modes = plain.modes + ":- modeb(*, above(+block, -block, +state))."
    description = replace(plain, action=None, modes=modes, background=ABOVE)
    failure = gr.learn_failure(zero, env, features=description, seed=0)
    assert len(failure.clauses) == 1
    assert "above(" in failure.clauses[0]
    assert failure(np.array([1, 2, 4, 5, 3]))
    assert not failure(np.array([1, 2, 5, 0, 3]))


@pytest.mark.parametrize("budget", [10, 57, 300])
def test_the_budget_is_never_exceeded(budget):
    env = Guess(SQUARE, lambda o: o[0] > 0, steps=7)
    report = gr.learn_failure(zero, env, budget=budget, seed=0).report
    assert report.env_steps == len(env.received) == budget
    assert report.episodes == budget // 7


def test_episodes_that_wait_and_then_go_on_are_not_cut_short():
    class Waiting(Guess):
        def step(self, action):
            self.left -= 1
            return self.observation, 0.0, self.left == 0, False, {"is_success": self.observation > 0}

    failure = gr.learn_failure(zero, Waiting(spaces.Discrete(3), steps=5), seed=0)
    assert {outcome.steps for outcome in failure.report.outcomes} == {5}
    assert [failure(state) for state in range(3)] == [True, False, False]


def test_stuck_episodes_are_cut_short_once_they_are_known_to_fail():
    outcomes = gr.learn_failure(builder, changed_blocks(), seed=0).report.outcomes
    lengths = [outcome.steps for outcome in outcomes if not outcome.succeeded]
    assert set(lengths[:20]) == {10}
    assert min(lengths[20:]) == 1


def test_the_memory_for_examples_is_bounded(monkeypatch):
    monkeypatch.setattr(evidence, "MAX_KEPT_NUMBERS", 100)
    report = gr.learn_failure(zero, Guess(SQUARE, lambda o: o[0] > 0), seed=0).report
    assert (report.episodes, report.stopped) == (50, "no more examples could be kept")


def test_with_features_large_observations_do_not_limit_the_examples(monkeypatch, tmp_path):
    def features(observation):
        return {"radius": np.hypot(*observation)}

    monkeypatch.setattr(evidence, "MAX_KEPT_NUMBERS", 20)
    env = Guess(SQUARE, lambda o: np.hypot(*o) < 0.6)
    gr.learn_failure(zero, env, features=features, seed=0).save(tmp_path / "failure")
    failure = gr.load(tmp_path / "failure", zero, features)
    assert failure.report.stopped == "the held-out error settled"
    assert agreement(failure, env) >= 0.97
    assert len(failure.fingerprint(zero).probes) == 11


def test_a_real_feature_may_now_and_then_be_an_int():
    env = Guess(spaces.Discrete(4), lambda state: state == 0)
    failure = gr.learn_failure(
        zero, env, features=lambda state: {"x": state / 2 or 0}, generalise=False, examples=20, seed=0
    )
    assert [failure(state) for state in range(4)] == [True, False, False, False]


def test_rules_that_rest_on_few_episodes_say_so():
    env = changed_blocks()
    few = gr.learn_failure(builder, env, examples=100, seed=0)
    assert f"Only {few.report.failed_episodes} episodes failed" in str(few)
    assert "Only" not in str(gr.learn_failure(builder, env, seed=0))


def test_an_env_that_never_ends_is_refused_or_truncated(monkeypatch):
    monkeypatch.setattr(episodes, "MAX_EPISODE_STEPS", 500)
    env = Guess(spaces.Discrete(3), steps=-1)
    with pytest.raises(ValueError, match="time limit"):
        gr.learn_failure(zero, env)
    with pytest.raises(ValueError, match="No episode ended within budget=100 steps"):
        gr.learn_failure(zero, env, budget=100)
    assert gr.learn_failure(zero, env, max_steps=3, max_episodes=5).report.env_steps == 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"examples": 0}, "examples=0"),
        ({"budget": 1e4}, "budget=10000.0"),
        ({"max_episodes": None}, "max_episodes=None"),
        ({"generalise": "no"}, "generalise='no'"),
        ({"seed": -1}, "seed=-1"),
        ({"success": True}, "success=True"),
        ({"features": ["x"]}, "features=\\['x'\\]"),
        ({"features": lambda o: o}, "expected a dict"),
        ({"features": lambda o: {"x": float("nan")}}, "feature 'x' is nan"),
        ({"features": lambda o: {"x": o}}, "feature 'x' is array"),
        ({"features": lambda o: {"x" if o[0] > 0 else "y": 1}}, "names must not vary"),
        ({"features": lambda o: {"x": "far" if o[0] > 0 else 1}}, "must not mix"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gr.learn_failure(zero, Guess(SQUARE), **{"seed": 0, **arguments})


def test_a_vector_env_is_refused_so_that_no_example_spans_a_reset():
    with pytest.raises(TypeError, match="single Gymnasium env"):
        gr.learn_failure(builder, gym.make_vec("BlocksWorld-v0", 2))


def test_another_process_learns_the_same_rules_without_torch_or_prolog():
    code = (
        "import sys, hazards, gym_restructure as gr;"
        "print(gr.learn_failure(hazards.builder, hazards.changed_blocks(), seed=3));"
        "assert not {'torch', 'pyswip', 'numba'} & set(sys.modules)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(__file__).parents[1])}
    other = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )
    state = np.random.get_state()[1].copy()
    assert other.stdout.strip() == str(gr.learn_failure(builder, changed_blocks(), seed=3))
    assert (np.random.get_state()[1] == state).all()


def test_cutting_stuck_episodes_changes_no_example(monkeypatch):
    def learned():
        failure = gr.learn_failure(builder, changed_blocks(5), max_episodes=400, seed=0)
        return failure.rules, failure.report

    rules, report = learned()
    monkeypatch.setattr(dead_ends, "LOOPS_BEFORE_CUTTING", 10**9)
    played_out_rules, played_out = learned()
    assert (rules, report.held_out) == (played_out_rules, played_out.held_out)
    assert report.env_steps < played_out.env_steps


def test_a_state_that_only_sometimes_leads_into_a_loop_is_played_on_from():
    class Fork(Guess):
        """From 0 to 1, and then by chance to the goal or into the loop at 2."""

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.observation = 0
            return 0, {}

        def step(self, action):
            self.observation = [1, 2 + (self.np_random.random() < 0.9), 2][self.observation]
            self.left -= 1
            won = self.observation == 3
            return self.observation, 0.0, won, self.left == 0, {"is_success": won}

    failure = gr.learn_failure(zero, Fork(spaces.Discrete(4), steps=9), seed=0)
    assert failure.report.episodes > 400
    assert failure.report.failed_episodes / failure.report.episodes < 0.15
    assert [failure(state) for state in range(3)] == [False, False, True]


def test_images_are_learned_from_in_little_more_memory_than_their_examples():
    env = Guess(spaces.Box(0, 255, (32, 32, 4), np.uint8), lambda o: 60 < o[3, 4, 1] < 190)
    tracemalloc.start()
    failure = gr.learn_failure(zero, env, max_episodes=200, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert agreement(failure, env) >= 0.95
    assert peak < 4 * (200 * 32 * 32 * 4 * 8)
