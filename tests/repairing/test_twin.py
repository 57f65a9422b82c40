"""`repair` with the env that the policy was trained in."""

import itertools
import time
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformAction, TransformObservation
from hypothesis import given
from hypothesis import strategies as st
from repair_worlds import (
    Cart,
    Counted,
    Plane,
    Unseeded,
    beeline,
    blocks,
    centring,
    lake,
    mean_return,
    outcomes,
    repair_with,
    stacker,
)
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import FlattenExtractor

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.objectives import Objective
from gym_restructure.core.policies import Actor
from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis import Actuators, Sensors
from gym_restructure.diagnosis.interface import ActuatorState
from gym_restructure.experiments.benchmark.changes import DelayActions
from gym_restructure.fixes import NO_FIX, FixedPolicy, Predictor
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.gradient import ResidualLearner
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.repairing.protocol import Proposal
from gym_restructure.repairing.twin import fitter, ladder
from gym_restructure.repairing.twin.proposer import TwinProposer
from gym_restructure.repairing.twin.train import train
from gym_restructure.repairing.twin.trials import TwinTrials
from gym_restructure.repairing.twin.undo import undo_actuators, undo_sensors
from gym_restructure.repairing.verifier import Verifier
from gym_restructure.tabular import QRule, TabularAgent

BOX = gym.spaces.Box(-1e3, 1e3, (3,), np.float64)


def log_for(policy, env):
    return Log(policy, Describer.for_env(env), Objective(), 1, 0, 100)


def three(low, high):
    return st.lists(st.floats(low, high), min_size=3, max_size=3).map(np.array)


@given(st.permutations(range(3)), three(0.3, 2), three(-0.5, 0.5), three(0, 0.8), three(0, 0.3))
def test_the_motors_get_what_the_old_policy_meant(wiring, gain, offset, lag, dead_band):
    actuators = Actuators.of(BOX, {})
    vars(actuators).update(
        wiring=np.array(wiring), gain=gain * [1, -1, 1], offset=offset, lag=lag, dead_band=dead_band
    )
    log = Log(lambda obs: obs, Describer(BOX, BOX), Objective(), 1, 0)
    policy, motors, state = (
        FixedPolicy(lambda obs: obs, undo_actuators(actuators, log), log.describer),
        ActuatorState(BOX),
        None,
    )
    # The lag starts from rest, and the fix from the first action, so the two meet once that has faded.
    for meant in np.random.default_rng(0).uniform(-1, 1, (40, 3)):
        command, state = policy.predict(meant, state)
        executed = motors.step(actuators, command)
    assert executed == pytest.approx(meant, abs=0.03)


@given(st.permutations(range(3)), three(0.3, 2), three(-2, 2))
def test_the_old_policy_sees_what_the_sensors_should_read(order, scale, bias):
    sensors, true = Sensors(np.array(order), scale, bias), np.array([0.3, -1.0, 0.7])
    policy = FixedPolicy(lambda obs: obs, undo_sensors(sensors), Describer(BOX, BOX))
    assert policy.predict(sensors.reading(true))[0] == pytest.approx(true, abs=0.05)


@given(st.permutations(range(3)), three(0.3, 2), three(0, 0.9))
def test_the_old_policy_sees_through_smoothed_sensors(order, scale, lag):
    sensors, reading, state = Sensors(np.array(order), scale, np.zeros(3), lag), None, None
    policy = FixedPolicy(lambda obs: obs, undo_sensors(sensors), Describer(BOX, BOX))
    for true in np.random.default_rng(0).uniform(-1, 1, (5, 3)):
        reading = sensors.reading(true, reading)
        seen, state = policy.predict(reading, state)
        assert seen == pytest.approx(true, abs=0.05)


@given(st.permutations(range(3)), three(-0.6, 0.6))
def test_crosstalk_is_undone(wiring, shares):
    actuators, meant = Actuators.of(BOX, {}), np.array([0.3, -1.0, 0.7])
    actuators.wiring, actuators.crosstalk = np.array(wiring), np.roll(np.diag(shares), 1, axis=1)
    log = Log(lambda obs: obs, Describer(BOX, BOX), Objective(), 1, 0)
    command, _ = FixedPolicy(lambda obs: obs, undo_actuators(actuators, log), log.describer).predict(meant)
    assert ActuatorState(BOX).step(actuators, command) == pytest.approx(meant, abs=0.01)


def test_a_reversed_motor_is_undone_after_one_episode_and_free_steps_are_apart():
    env, simulator = (
        Counted(TransformAction(Plane(continuous=True), lambda a: a * [1, -1], None)),
        Plane(continuous=True),
    )
    result = gr.repair(beeline, Unseeded(env), env_before=simulator, seed=0)
    assert (result.status, result.explanations) == ("repaired", ["Reverse the sign of action[1]."])
    assert [change.name for change in result.diagnosis.changes] == ["action_gain[1]"]
    assert result.history[0][0] <= 80
    assert result.env_steps == env.steps
    assert result.free_steps > 0
    assert not hasattr(simulator, "place")


def test_the_default_target_comes_from_the_old_env():
    env = TransformObservation(Cart(), lambda obs: obs + np.array([0.6, 0]), None)
    result = gr.repair(centring, env, budget=500, env_before=Cart(), seed=0)
    assert result.target == pytest.approx(1.1 * mean_return(centring, Cart(), 100), rel=0.03)
    assert result.explanations == ["Subtract 0.6 from obs_0, before the old policy sees it."]


def test_a_delay_gets_a_predictor():
    env = DelayActions(Cart(), 2)
    result = repair_with([], centring, env, 200, env_before=Cart(), target=-6, free_budget=25_000)
    assert isinstance(result.policy.fix, Predictor)
    # The first two steps are lost whatever is done.
    assert mean_return(result.policy, env) > mean_return(centring, Cart()) - 2.2 > mean_return(centring, env)


def test_rules_are_found_in_the_twin_and_no_other_search_takes_real_steps():
    result = gr.repair(stacker, blocks(), env_before=blocks(changed=False), seed=0)
    assert (result.status, list(result.tried)) == ("repaired", ["fixes from the twin"])
    assert outcomes(result.policy, blocks()).all()


def test_an_unchanged_env_gets_no_fix():
    result = gr.repair(stacker, blocks(changed=False), env_before=blocks(changed=False), seed=0)
    assert (result.status, result.explanations, result.diagnosis.changes) == ("nothing broken", [], [])


def test_a_misleading_simulator_leaves_the_other_searches_their_turn():
    def down_then_right(state):
        return 1 if state < 12 else 2

    # In the simulator the only other way is a hole, which the old policy's steps cannot show.
    env, simulator = lake(["SFFF", "FFFF", "HFFF", "FFFG"]), lake(["SHFF", "FHFF", "FHFF", "FFFG"])
    result = gr.repair(down_then_right, env, env_before=simulator, free_budget=30_000, seed=0)
    assert outcomes(result.policy, env, episodes=1).all()


def test_a_twin_that_saw_no_harm_at_first_has_its_say_after_the_old_policy_fails(monkeypatch):
    turns = []

    def twin(self, log):
        yield Proposal(NO_FIX)
        turns.append("twin")

    def rival(log):
        turns.append("rival")
        yield from ()

    monkeypatch.setattr(TwinProposer, "__call__", twin)
    monkeypatch.setitem(PROPOSERS, "corrections", rival)
    repair_with(["corrections"], centring, Cart(slope=2), 400, env_before=Cart())
    assert turns == ["twin", "rival"]


def test_a_fix_that_the_twin_expects_to_harm_is_never_played():
    # Nothing beats the old policy here, so the target keeps every search trying.
    def best(observation):
        return np.clip([-(observation[0] / 0.25 + observation[1]) / 0.25], -4, 4)

    def furthest(**settings):
        seen = []
        env = TransformObservation(Cart(), lambda obs: seen.append(abs(obs[0])) or obs, None)
        repair_with(["corrections"], best, env, budget=2000, target=0, **settings)
        return max(seen)

    assert furthest(env_before=Cart(), free_budget=10) < 2 < 20 < furthest()


def test_a_residual_that_added_nothing_is_not_learned_again_in_the_same_twin(monkeypatch):
    climbs, learners = [], []
    climb = ladder.Ladder.climb
    monkeypatch.setattr(ladder.Ladder, "climb", lambda *args, **more: climbs.append(climb(*args, **more)))
    monkeypatch.setattr(ladder, "ResidualLearner", lambda *args: learners.append(0) or ResidualLearner(*args))
    monkeypatch.setattr(constants, "STEPS_BETWEEN_CHECKS", 3000)
    monkeypatch.setattr(constants, "SEARCH_SHARES", (0.001,) * 3)
    monkeypatch.setattr(constants, "STALLED_STEPS", 1)
    env = TransformAction(Cart(), lambda action: -action, None)
    # The target is just out of reach, so the twin is refitted.
    repair_with(["a predictor"], centring, env, 600, env_before=Cart(), target=5)
    assert len(climbs) > len(learners) == 1


def test_slow_fits_that_explain_nothing_are_given_up(monkeypatch):
    fits = []

    def diagnose(**arguments):
        fits.append(gr.diagnose(**arguments))
        fits[-1].trusted = False
        return fits[-1]

    monkeypatch.setattr(fitter, "diagnose", diagnose)
    monkeypatch.setattr(constants, "SLOW_FIT_SECONDS", 0)
    settings = {"env_before": Cart(), "free_budget": 10, "target": 5}
    result = repair_with(["corrections"], centring, Cart(slope=2), 2000, **settings)
    assert (len(fits), result.diagnosis) == (2, fits[-1])
    assert mean_return(result.policy, Cart(slope=2)) > mean_return(centring, Cart(slope=2))


@pytest.mark.parametrize(("step_seconds", "kept"), [(1e-4, 6), (0.01, 10), (1, 25), (np.inf, 25)])
def test_a_climb_leaves_the_time_that_the_real_steps_need(step_seconds, kept):
    log = SimpleNamespace(seconds_left=100, budget=1100, steps=100, real_step_seconds=step_seconds)
    assert ladder._seconds_for_trying(log) == pytest.approx(kept)


def test_the_twin_tells_of_the_old_policys_luck_where_that_is_the_greater(monkeypatch):
    spreads, enter = [], Verifier.enter

    def note(self, proposal, proposer):
        spreads.append(proposal.spread)
        return enter(self, proposal, proposer)

    monkeypatch.setattr(Verifier, "enter", note)
    monkeypatch.setattr(ladder.Ladder, "spread", lambda self, fix: 0.5 if fix else 3.0)
    env = TransformAction(Cart(), lambda action: -action, None)
    gr.repair(centring, env, budget=40, env_before=Cart(), seed=0)
    assert spreads == [3.0]


def learned_residual(policy, make_env, updates, units=0):
    log = log_for(policy, make_env())
    trials = TwinTrials(log, make_env)
    log.unrewarded = [trials.episode(NO_FIX) for _ in range(3)]
    learner = ResidualLearner(log, log.episodes)
    learner.widen(units)
    for _ in range(updates):
        learner.update(trials.explore(NO_FIX, learner.explorer, 600))
    return trials.policy(learner.fix())


def test_the_policy_gradient_regains_what_a_slope_cost():
    policy = learned_residual(centring, partial(Cart, slope=2), 40)
    before, broken = mean_return(centring, Cart()), mean_return(centring, Cart(slope=2))
    assert mean_return(policy, Cart(slope=2)) > broken + 0.8 * (before - broken)


class Bandit(gym.Env):
    """Pays for the action that is nearest to `wanted(observation)`."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, action_space, wanted):
        self.action_space, self._wanted = action_space, wanted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._shown, self._steps = self.np_random.uniform(-1, 1, 1), 0
        return self._shown, {}

    def step(self, action):
        reward = -abs(np.ravel(action)[0] - self._wanted(self._shown[0]))
        self._shown, self._steps = self.np_random.uniform(-1, 1, 1), self._steps + 1
        return self._shown, reward, False, self._steps == 50, {}


def test_hidden_units_learn_what_no_linear_residual_can():
    make = partial(Bandit, Bandit.observation_space, lambda x: x**2 - 0.5)
    for units, expected in ((0, [-0.25] * 3), (64, [0.14, -0.5, 0.14])):
        policy = learned_residual(lambda obs: np.zeros(1), make, 60, units)
        assert policy.predict(np.array([[-0.8], [0], [0.8]]))[0].ravel() == pytest.approx(expected, abs=0.17)


def test_the_policy_gradient_changes_a_choice_only_where_it_is_wrong():
    policy = learned_residual(
        lambda obs: 0, partial(Bandit, gym.spaces.Discrete(3), lambda x: 2 * (x > 0)), 40
    )
    assert policy.predict(np.array([[-0.5], [0.5]]))[0].tolist() == [0, 2]


def test_logs_without_rewards_are_enough_for_a_search_in_the_twin():
    played = Runner(Cart(slope=2)).play(Actor(centring, Cart().action_space), 0)
    logged = gr.Episode(played.observations, played.actions, truncated=True)
    options = {"episodes": [logged], "env_before": Cart(), "free_budget": 40_000, "seed": 0}
    spaces = Cart.observation_space, Cart.action_space
    session = gr.RepairSession(centring, *spaces, 0, proposers=["corrections"], **options)
    assert session.ask() is None
    result = session.result()
    assert mean_return(result.policy, Cart(slope=2)) > mean_return(centring, Cart(slope=2)) / 2


@pytest.mark.parametrize("where", ["processes", "dask"])
def test_workers_give_the_same_scores_as_one_process(where, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(constants, "STEPS_BEFORE_WORKERS", 0)
    monkeypatch.setattr(constants, "STEPS_WORTH_SENDING", 0)
    log = log_for(centring, Cart())
    trials = TwinTrials(log, Cart)
    alone = trials.scores(NO_FIX, range(5))
    trials._stage.envs = None  # This process can play no more.
    if where == "processes":
        log.jobs = 2
        assert trials.scores(NO_FIX, range(5)) == alone
    else:
        with LocalCluster(
            n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None
        ) as cluster:
            log.scheduler = cluster.scheduler_address
            assert trials.scores(NO_FIX, range(5)) == alone
    assert log.free_steps == 400


def test_a_table_is_trained_further_as_a_copy():
    old = TabularAgent(QRule(), lake(["SFF", "HFF", "HHG"]), seed=0).learn(5000)
    make = partial(lake, ["SHF", "FFF", "HHG"])
    *_, fix = train(TwinTrials(log_for(old, make()), make), until=200_000, best_score=lambda: 0)
    assert (fix.policy.predict(0, deterministic=True)[0], old.predict(0, deterministic=True)[0]) == (1, 2)


@pytest.mark.filterwarnings("error:The file holds")
@pytest.mark.parametrize("learning_rate", [0.003, lambda remaining: 0.003 * remaining])
def test_a_network_is_trained_further_with_its_own_algorithm(monkeypatch, learning_rate):
    monkeypatch.setattr(constants, "LEAST_TRAINING_STEPS", 1)
    make = partial(lake, ["SG"])
    old = PPO("MlpPolicy", make(), n_steps=64, batch_size=64, learning_rate=learning_rate, seed=0)
    old.policy.action_net.bias.data[0] = 1
    log = log_for(old, make())
    *_, fix = train(TwinTrials(log, make), until=15 * 640, best_score=lambda: 0)
    assert (fix.policy.predict(0, deterministic=True)[0], old.predict(0, deterministic=True)[0]) == (2, 0)
    assert log.free_steps == 640


def test_a_network_with_the_users_own_layers_is_passed_over():
    class Extractor(FlattenExtractor):
        pass

    make = partial(lake, ["SG"])
    log = log_for(PPO("MlpPolicy", make(), policy_kwargs={"features_extractor_class": Extractor}), make())
    assert not list(train(TwinTrials(log, make), until=10**6, best_score=lambda: 0))
    assert log.free_steps == 0


def test_a_network_learns_past_its_allowance_only_while_it_gains(monkeypatch):
    monkeypatch.setattr(constants, "LEAST_TRAINING_STEPS", 1)
    make = partial(lake, ["SG"])
    log = log_for(PPO("MlpPolicy", make(), n_steps=64, batch_size=64, n_epochs=1, seed=0), make())
    stages = []
    # The allowance is two stages, and each of the first five gains.
    for fix in train(TwinTrials(log, make), until=15 * 128, best_score=lambda: min(len(stages), 5)):
        stages.append(fix)
    assert len(stages) == 5 + 2


def test_a_budget_of_one_episode_is_enough_for_an_unverified_fix():
    env = TransformAction(Cart(), lambda action: -action, None)
    result = gr.repair(centring, env, budget=40, env_before=Cart(), seed=0)
    assert (result.status, result.explanations) == ("unverified", ["Reverse the sign of action[0]."])


def test_a_slow_simulator_gets_fewer_free_steps_by_default(monkeypatch):
    # By this clock a step takes 10 ms. The target is out of reach, so only the budget ends the search.
    ticks = itertools.count(step=0.4)
    monkeypatch.setattr(
        "gym_restructure.repairing.twin.proposer.time",
        SimpleNamespace(**vars(time) | {"thread_time": ticks.__next__}),
    )
    monkeypatch.setattr(constants, "FREE_SECONDS", 1.0)
    result = gr.repair(centring, Cart(slope=2), budget=40, env_before=Cart(), target=0, seed=0)
    assert result.free_steps - result.diagnosis.free_steps < 2000
