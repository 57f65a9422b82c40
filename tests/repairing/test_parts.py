"""The parts of `repair`, against known answers."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from repair_worlds import Plane, beeline, blocks, lake, stacker, zigzag
from scipy.stats import binomtest

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import success_test
from gym_restructure.core.situations import Describer
from gym_restructure.repairing import SuccessRate
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.continuous.dynamics import Dynamics
from gym_restructure.repairing.continuous.learner import LearnerSearch, train_learner
from gym_restructure.repairing.continuous.mutations import Mutator
from gym_restructure.repairing.continuous.regression import Polynomial
from gym_restructure.repairing.continuous.rule_batch import RuleBatch
from gym_restructure.repairing.countable.effects import informed_edges
from gym_restructure.repairing.countable.places import Places
from gym_restructure.repairing.countable.planning import Option, Planner
from gym_restructure.repairing.countable.substitution import substitute
from gym_restructure.repairing.lab import Lab, follow_old
from gym_restructure.repairing.numeric_rules import Columns
from gym_restructure.repairing.safe_states import SafeStates
from gym_restructure.repairing.verification import Verifier


def lab_for(policy, env, episodes=3, success=None, seed=0):
    lab = Lab(Runner(env, 50_000), policy, success_test(env, success), Describer.for_env(env), seed)
    for _ in range(episodes):
        lab.play(follow_old)
    return lab


def wander(lab, episodes):
    for _ in range(episodes):
        lab.play(lambda observation, old_action, mask: lab.actions.draw(lab.rng, mask), fixed=False)


def episode(rewards, terminated):
    return Episode([0] * (len(rewards) + 1), [0] * len(rewards), rewards, terminated=terminated)


def test_blame_falls_on_a_fatal_end_a_penalty_or_a_loop():
    assert blame(episode([0, 0, 0], True)) == pytest.approx([0.49, 0.7, 1])
    assert blame(episode([-1, -100, -1, -1], True)) == pytest.approx([0.7, 1, 0, 0])
    assert blame(episode([0] * 5, False), "abcbc") == pytest.approx([0.7, 1, 1, 1, 1])


@given(st.integers(1, 200).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_intervals_are_clopper_and_pearsons(counts):
    rate = SuccessRate(*counts)
    assert (rate.low, rate.high) == pytest.approx(tuple(binomtest(*counts).proportion_ci()), abs=1e-8)


def test_the_planner_leaves_the_old_policy_only_where_it_must():
    lab = lab_for(lambda state: 1 if state < 6 else 2, lake(["SFF", "FFF", "HFG"]))
    wander(lab, 200)
    plan = Planner(lab).solve(
        lab.graph.starts, lambda node: [Option(*pair) for pair in node.edges.items()], 0.0
    )
    start = lab.trials[0].path[0]
    # Four steps and one departure, which costs two more, each step keeping `stay`.
    assert plan.values[start] == pytest.approx(Planner(lab).stay ** 6)


def test_regression_finds_a_sparse_law_despite_outliers():
    inputs = np.random.default_rng(0).normal(size=(300, 3))

    def law(rows):
        return (2 * rows[:, 0] * rows[:, 1] - rows[:, 2] ** 3 + 1)[:, None]

    targets = law(inputs)
    targets[::29] += 10
    fitted = Polynomial(inputs, targets, np.arange(300) % 4 == 0, switches=3)
    assert fitted(1.2 * inputs[:50]) == pytest.approx(law(1.2 * inputs[:50]), abs=1e-6)


def test_the_model_predicts_a_pendulum_from_two_episodes():
    lab = lab_for(
        lambda observation: np.zeros(1), gym.make("Pendulum-v1"), episodes=0, success=lambda _: False
    )
    wander(lab, 2)
    model = Dynamics(lab, lambda trial: False)
    wander(lab, 1)
    unseen = lab.trials[-1].episode
    states, _, ends = model.step(np.array(unseen.observations[:-1]), np.array(unseen.actions), np.zeros(3))
    assert np.median(np.abs(states - unseen.observations[1:])) < 2e-3
    assert not ends.any()


@pytest.mark.parametrize(("policy", "continuous"), [(zigzag, False), (beeline, True)])
@given(seed=st.integers(0, 10_000))
def test_rules_act_alike_as_arrays_and_as_prolog(policy, continuous, seed):
    lab = lab_for(policy, Plane(pit=True, continuous=continuous), episodes=2, seed=seed)
    columns = Columns(lab)
    steps = [step for t in lab.trials for step in zip(t.episode.observations, t.old_actions, strict=False)]
    rows = np.array([columns.row(*step) for step in steps])
    mutator, rules = Mutator(columns, rows, np.ones(2)), ()
    for _ in range(8):
        rules = mutator.mutate(rules, rows)
    rules += (
        LearnerSearch(columns).sample(1)[0]
        if seed % 4 == 0 and not all(t.succeeded for t in lab.trials)
        else ()
    )
    patcher = lab.patcher(columns.patch(rules))
    as_prolog = [lab.actions.vector(patcher(*step, None)) for step in steps]
    assert RuleBatch(columns, [rules]).actions(np.zeros(len(rows), int), rows) == pytest.approx(
        np.array(as_prolog), abs=1e-5
    )


def test_the_learner_behind_the_gate_learns_to_balance():
    env = gym.make("CartPole-v1", max_episode_steps=60)
    lab = lab_for(lambda observation: 0, env, success=lambda played: not played.terminated)
    verifier = Verifier(lab)
    verifier.old_policy_fails()
    patch = next(patch for patch in train_learner(lab) if patch and verifier.passes(patch))
    assert [str(clause) for clause in patch.clauses] == ["instead(S,learner)."]


def test_hidden_state_is_told_from_noise_and_repaired_by_single_changes():
    slippery = lab_for(lambda state: 0, lake(["SFF", "FFF", "FFG"], slippery=True), episodes=0)
    wander(slippery, 150)
    assert slippery.graph.is_random
    assert not slippery.graph.hides_state

    class Ring(gym.Env):
        """Six places seen as three. Action 1 moves on, but for the third, where it is 0."""

        observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place, self.steps, self.travelled = int(self.np_random.integers(6)), 0, 0
            return self.place // 2, {}

        def step(self, action):
            moves = int(action == (self.place < 4))
            self.place, self.steps, self.travelled = (
                (self.place + moves) % 6,
                self.steps + 1,
                self.travelled + moves,
            )
            return self.place // 2, float(moves), False, self.steps == 20, {"is_success": self.travelled > 12}

    lab = lab_for(lambda state: 1, Ring())
    wander(lab, 60)
    assert lab.graph.hides_state
    verifier = Verifier(lab)
    verifier.old_policy_fails()
    patch = next(patch for patch in substitute(lab) if verifier.passes(patch))
    assert [lab.patcher(patch)(state, 1, None) for state in range(3)] == [1, 1, 0]


def test_the_old_policy_is_not_given_up_on_before_a_loop_has_been_seen_to_fail():
    lab = lab_for(stacker, blocks(8), episodes=12)
    lengths = [len(trial.episode) for trial in lab.trials if not trial.succeeded]
    assert lengths[0] == 22
    assert max(lengths[1:]) < 22


def test_an_untried_action_is_guessed_from_other_states():
    lab = lab_for(
        lambda state: 0, lake(["SFFFF", "FFFFF", "FFFFF", "FFFFF", "FFFFG"], slippery=True), episodes=0
    )
    for _ in range(60):
        lab.play(lambda state, old_action, mask: 0 if state == 12 else lab.actions.draw(lab.rng), fixed=False)
    centre = lab.graph.node(12)
    right = informed_edges(lab, Places(lab))[centre][2]
    chances = {node.observation: count / right.count for node, count in right.outcomes.items() if count > 1}
    assert list(centre.edges) == [0]
    assert chances == pytest.approx({7: 1 / 3, 13: 1 / 3, 17: 1 / 3}, abs=0.1)


def test_an_episode_is_foretold_only_where_the_env_is_predictable():
    for env, policy, foretells in ((blocks(changed=False), stacker, True), (Plane(), zigzag, False)):
        lab, safe = lab_for(policy, env, episodes=0), SafeStates()
        for _ in range(40):
            safe.add(trial := lab.play(follow_old, sure=safe.foretell_success), lab)
            assert trial.succeeded
        assert all(trial.episode.terminated for trial in lab.trials[:10])
        assert any(not trial.episode.finished for trial in lab.trials) == foretells
