"""The models that proposers plan in, against known answers."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from repair_worlds import Plane, beeline, lake, zigzag

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import Objective
from gym_restructure.core.policies import Actor
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import FixedPolicy
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.coordinates import Coordinates
from gym_restructure.repairing.models.dynamics import LearnedDynamics
from gym_restructure.repairing.models.effects import informed_edges
from gym_restructure.repairing.models.planning import Option, Planner
from gym_restructure.repairing.models.regression import Polynomial
from gym_restructure.repairing.models.rollouts import Simulation
from gym_restructure.repairing.models.rule_batch import RuleBatch
from gym_restructure.repairing.models.threshold_rules import Columns
from gym_restructure.repairing.proposers.mutations import Mutator
from gym_restructure.repairing.race import Race
from gym_restructure.repairing.verifier import Verifier


def log_of(policy, env, episodes, acting=None, seed=0):
    """The log of an old `policy`, with episodes that `acting` played: by default, at random."""
    log = Log(
        policy, Describer.for_env(env), Objective(lambda episode: episode.total_reward > 0), 10**6, seed
    )
    race, actor = (
        Race(log, Verifier(log), {}),
        Actor(acting or (lambda _: log.actions.draw(log.rng)), env.action_space),
    )
    for _ in range(episodes):
        race.add_logged(Runner(env).play(actor, log.fresh_seed()))
    return log


def episode(rewards, terminated):
    return Episode([0] * (len(rewards) + 1), [0] * len(rewards), rewards, terminated=terminated)


def test_blame_falls_on_a_fatal_end_a_penalty_or_a_loop():
    assert blame(episode([0, 0, 0], True)) == pytest.approx([0.49, 0.7, 1])
    assert blame(episode([-1, -100, -1, -1], True)) == pytest.approx([0.7, 1, 0, 0])
    assert blame(episode([0] * 5, False), "abcbc") == pytest.approx([0.7, 1, 1, 1, 1])


def test_the_planner_leaves_the_old_policy_only_where_it_must():
    log = log_of(lambda state: 1 if state < 6 else 2, lake(["SFF", "FFF", "HFG"]), 200)
    plan = Planner(log).solve(
        log.graph.starts, lambda node: [Option(*pair) for pair in node.edges.items()], 0.0
    )
    assert (plan.options[log.graph.node(0)].action, plan.options[log.graph.node(3)].action) in (
        (1, 2),
        (2, 2),
    )
    assert plan.options[log.graph.node(4)].action == 1


def test_a_step_that_is_taken_back_leaves_the_graph_as_it_was():
    graph = log_of(lambda state: 2, lake(["SF", "FG"]), 20).graph
    start, before = graph.node(0), (graph.steps, graph.noise)
    graph.count(start, 2, graph.node(2), 0.0)
    assert graph.noise > 0
    graph.count(start, 2, graph.node(2), 0.0, times=-1)
    assert (graph.steps, graph.noise) == before
    assert list(start.edges[2].outcomes) == [graph.node(1)]


def test_slippery_ice_is_noise_and_not_hidden_state():
    graph = log_of(lambda state: 0, lake(["SFF", "FFF", "FFG"], slippery=True), 150).graph
    assert graph.is_random
    assert not graph.hides_state


def test_an_untried_action_is_guessed_from_other_states():
    rng, env = np.random.default_rng(0), lake(["SFFFF", "FFFFF", "FFFFF", "FFFFF", "FFFFG"], slippery=True)
    log = log_of(lambda state: 0, env, 60, lambda state: 0 if state == 12 else rng.integers(4))
    centre = log.graph.node(12)
    right = informed_edges(log, Coordinates(log))[centre][2]
    chances = {node.observation: count / right.count for node, count in right.outcomes.items() if count > 1}
    assert list(centre.edges) == [0]
    assert chances == pytest.approx({7: 1 / 3, 13: 1 / 3, 17: 1 / 3}, abs=0.1)


def test_regression_finds_a_sparse_law_despite_outliers():
    inputs = np.random.default_rng(0).normal(size=(300, 3))

    def law(rows):
        return (2 * rows[:, 0] * rows[:, 1] - rows[:, 2] ** 3 + 1)[:, None]

    targets = law(inputs)
    targets[::29] += 10
    fitted = Polynomial(inputs, targets, np.arange(300) % 4 == 0, switches=3)
    assert fitted(1.2 * inputs[:50]) == pytest.approx(law(1.2 * inputs[:50]), abs=1e-6)


def test_the_model_predicts_a_pendulum_from_two_episodes():
    def logged(seed):
        return log_of(lambda observation: np.zeros(1), gym.make("Pendulum-v1"), 2, seed=seed)

    model, unseen = LearnedDynamics(logged(0), lambda trial: False), logged(1).trials[0].episode
    states, _, ends = model.step(np.array(unseen.observations[:-1]), np.array(unseen.actions), np.zeros(3))
    assert np.median(np.abs(states - unseen.observations[1:])) < 2e-3
    assert not ends.any()


@pytest.mark.parametrize(("name", "is_accurate"), [("Pendulum-v1", True), ("Hopper-v5", False)])
def test_a_model_is_used_only_where_it_predicts_held_out_steps(name, is_accurate):
    env = gym.make(name, max_episode_steps=40)
    log = log_of(lambda observation: np.zeros(env.action_space.shape), env, 12)
    assert Simulation(Columns(log)).is_accurate == is_accurate


@pytest.mark.parametrize(("policy", "continuous"), [(zigzag, False), (beeline, True)])
@given(seed=st.integers(0, 10_000))
def test_rules_act_alike_in_the_model_and_in_the_policy(policy, continuous, seed):
    log = log_of(policy, Plane(pit=True, continuous=continuous), 2, policy, seed)
    columns, steps = Columns(log), [decision[:2] for decision in log.decisions(100)]
    rows = np.array([columns.row(*step) for step in steps])
    mutator, rules = Mutator(columns, rows, np.ones(2)), ()
    for _ in range(8):
        rules = mutator.mutate(rules, rows)
    actions, _ = FixedPolicy(policy, columns.fix(rules), log.describer).predict(
        np.array([obs for obs, _ in steps])
    )
    in_the_model = RuleBatch(columns, [rules]).actions(np.zeros(len(rows), int), rows)
    assert in_the_model == pytest.approx(log.actions.rows(actions), abs=1e-5)


def test_a_rule_whose_bounds_have_crossed_is_left_out():
    columns = Columns(log_of(zigzag, Plane(pit=True, continuous=False), 2, zigzag, 0))
    sound, crossed = (columns.everywhere(columns.constant(action)) for action in (0, 1))
    sound.low[0], crossed.low[1], crossed.high[1] = 0.2, 0.48, -0.37
    assert columns.fix((crossed, sound)) == columns.fix((sound,)) != columns.fix((crossed,))
    assert not columns.fix((crossed,))
