"""Each proposer, alone, on a change that calls for it."""

import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformAction, TransformObservation
from repair_worlds import (
    Cart,
    Plane,
    Unseeded,
    blocks,
    centring,
    mean_return,
    outcomes,
    repair_with,
    stacker,
    zigzag,
)

import gym_restructure as gr
from gym_restructure.episodes import Runner
from gym_restructure.experiments.benchmark.changes import DelayActions
from gym_restructure.fixes import ActionCorrection, Adjustment
from gym_restructure.policies import Actor
from gym_restructure.repairing.models.gaussian_process import GaussianProcess
from gym_restructure.repairing.models.sensors import likely_offsets
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.repairing.protocol import Proposal

CORRECTIONS = ["corrections"]


class Treadmill(gym.Env):
    """1,000 steps, each paid for how well four motors follow a rhythm."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.phases = 0, self.np_random.uniform(0, 7, 4)
        return np.float32(np.sin(self.phases)), {}

    def step(self, action):
        reward = 1 - np.square(action - np.sin(self.phases)).mean()
        self.steps, self.phases = self.steps + 1, self.phases + np.array([0.7, 0.9, 1.1, 1.3])
        return np.float32(np.sin(self.phases)), reward, False, self.steps == 1000, {}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda action: action * [1, 1, -1, 1], "Reverse the sign of action[2]."),
        (lambda action: action[[0, 3, 2, 1]], "Swap action[1] and action[3]."),
    ],
)
def test_miswired_motors_are_found_in_short_episodes(change, words):
    env = Unseeded(TransformAction(Treadmill(), change, None))
    result = repair_with(CORRECTIONS, lambda obs: obs, env, budget=9000, target=980)
    assert result.explanations == [words]
    assert result.changed_share == pytest.approx(1, abs=0.01)


def test_a_reversed_motor_is_found_before_a_second_episode_could_end():
    env = Unseeded(TransformAction(Treadmill(), lambda action: action * [1, -1, 1, 1], None))
    assert gr.repair(lambda obs: obs, env, budget=1999, seed=0).explanations == [
        "Reverse the sign of action[1]."
    ]


@pytest.mark.parametrize(
    "env",
    [Cart(slope=2), TransformObservation(Cart(), lambda obs: obs + np.array([0.6, 0]), None)],
    ids=["a steady force", "a biased sensor"],
)
def test_an_offset_is_tuned_until_the_return_is_back(env):
    healthy, broken = mean_return(centring, Cart()), mean_return(centring, env)
    result = repair_with(CORRECTIONS, centring, env, budget=8000)
    assert mean_return(result.policy, env) > healthy - 0.15 * (healthy - broken)


def test_a_setpoint_is_moved_where_actions_are_discrete():
    class Thermostat(gym.Env):
        observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(13)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps, self.heat = 0, self.np_random.uniform(15, 25)
            return np.float32([self.heat]), {}

        def step(self, action):
            self.steps, self.heat = self.steps + 1, self.heat + action - 6 + self.np_random.normal()
            return np.float32([self.heat]), -abs(self.heat - 26), False, self.steps == 30, {}

    result = repair_with(
        CORRECTIONS, lambda obs: int(np.clip(26.5 - obs[0], 0, 12)), Thermostat(), budget=4000
    )
    assert result.policy.predict(np.float32([26]))[0] in (5, 6, 7)


def test_a_correction_that_suits_only_some_starts_gets_a_condition():
    class Gears(gym.Env):
        """Drive from 1 to 0. With a load above 0.6, the motor now turns the other way."""

        observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps, self.state = 0, np.float32([1, self.np_random.random()])
            return self.state.copy(), {}

        def step(self, action):
            self.state[0] += action[0] * (-0.5 if self.state[1] > 0.6 else 0.5)
            self.steps, won = self.steps + 1, bool(abs(self.state[0]) < 0.1)
            return self.state.copy(), float(won), won, self.steps == 6, {"is_success": won}

    result = repair_with(CORRECTIONS, lambda obs: np.clip(-obs[:1], -1, 1), Gears())
    (words,) = result.explanations
    assert words.startswith("When obs_1 >= 0.")
    assert words.endswith("reverse the sign of action[0].")
    assert outcomes(result.policy, Gears()).mean() >= 0.9
    assert 0.2 < result.changed_share < 0.6


def test_the_model_search_finds_a_way_round_a_pit():
    result = repair_with(["rules from a learned model"], zigzag, Plane(pit=True))
    assert outcomes(result.policy, Plane(pit=True)).mean() >= 0.95
    assert result.changed_share < 0.5


def test_a_residual_learns_to_balance():
    env = gym.make("CartPole-v1", max_episode_steps=60)
    result = repair_with(
        ["a linear residual"], lambda obs: 0, env, success=lambda played: not played.terminated
    )
    assert outcomes(result.policy, env, result.success, episodes=30).mean() >= 0.9


def test_single_changes_repair_what_hidden_state_keeps_from_a_plan():
    class Ring(gym.Env):
        """Six places seen as three. Action 1 moves on, but for the third, where it is 0."""

        observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place, self.steps, self.travelled = int(self.np_random.integers(6)), 0, 0
            return self.place // 2, {}

        def step(self, action):
            moves = int(action == (self.place < 4))
            self.place, self.steps = (self.place + moves) % 6, self.steps + 1
            self.travelled += moves
            return self.place // 2, float(moves), False, self.steps == 20, {"is_success": self.travelled > 12}

    runner, rng = Runner(Ring()), np.random.default_rng(0)
    wandering = [runner.play(Actor(lambda _: rng.integers(2), Ring.action_space), n) for n in range(60)]
    result = repair_with(["single changes of action"], lambda state: 1, Ring(), episodes=wandering)
    assert [result.policy.predict(state)[0] for state in range(3)] == [1, 1, 0]


def test_exploring_learns_to_last_where_no_episode_has():
    class Loop(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

        def __init__(self, pay):
            self.pay = pay

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cell, self.steps = int(self.np_random.integers(6)), 0
            return self.cell, {}

        def step(self, action):
            fell = bool(self.cell == 3 and action == 0)
            self.cell, self.steps = (self.cell + 1) % 6, self.steps + 1
            return (
                self.cell,
                self.pay - fell,
                fell,
                self.steps == 30,
                {"is_success": self.steps == 30 and not fell},
            )

    for pay in (1.0, 0.0):
        assert outcomes(
            repair_with(["rules from exploring"], lambda obs: 0, Loop(pay)).policy, Loop(pay)
        ).all()


def test_counting_states_does_not_depend_on_whole_numbers():
    def repaired(shift):
        env = TransformObservation(blocks(), lambda obs: np.float32(obs + shift), gym.spaces.Box(0, 9, (4,)))
        result = gr.repair(lambda obs: stacker(obs - shift), env, seed=0)
        return result.status, result.found_by, result.env_steps

    assert repaired(0.5) == repaired(0)
    assert repaired(0.5)[:2] == ("repaired", "rules from exploring")


class Lock(gym.Env):
    """The third of four steps is fatal unless it takes `key`. A part of the action may be masked there."""

    observation_space = gym.spaces.Discrete(5)

    def __init__(self, action_space, opens, mask=None):
        self.action_space, self.opens, self.masked = action_space, opens, 0
        if mask is not None:
            self.action_masks = lambda: np.array(mask) | (self.cell != 2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        fell = self.cell == 2 and not self.opens(action)
        self.masked += self.cell == 2 and hasattr(self, "action_masks") and action[1] == 1
        self.cell += not fell
        return self.cell, 0.0, fell or self.cell == 4, False, {"is_success": self.cell == 4}


def test_one_action_among_hundreds_is_found():
    result = gr.repair(lambda obs: 0, Lock(gym.spaces.Discrete(300), lambda action: action == 211), seed=0)
    assert [result.policy.predict(state)[0] for state in range(4)] == [0, 0, 211, 0]


def test_masks_of_several_parts_are_obeyed():
    env = Lock(gym.spaces.MultiDiscrete([2, 2]), any, mask=[True, True, True, False])
    result = gr.repair(lambda obs: np.zeros(2, int), env, seed=0)
    assert (result.policy.predict(2)[0].tolist(), env.masked) == ([1, 0], 0)


def test_a_time_limit_ends_a_search_that_would_go_on(monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 20)
    result = gr.repair(centring, Cart(), budget=10**9, target=0, time_limit=2, seed=0)
    assert "The time limit was reached." in result.notes


def test_two_faults_are_tuned_together_where_starts_cannot_be_replayed():
    def make():
        return TransformAction(Treadmill(), lambda action: action + np.array([0.4, 0, -0.4, 0]), None)

    env, spaces = Unseeded(make()), (Treadmill.observation_space, Treadmill.action_space)
    session = gr.RepairSession(lambda obs: obs, *spaces, 12_000, proposers=CORRECTIONS, target=990, seed=0)
    purposes = set()
    result = gr.resume(session, env, progress=lambda steps, purpose: purposes.add(purpose))
    assert "Tuning the corrections" in purposes
    assert result.policy.predict(np.zeros(4, np.float32))[0] == pytest.approx([-0.4, 0, 0.4, 0], abs=0.22)


def test_the_gaussian_process_adds_up_effects_and_discounts_a_lucky_start():
    points, values = (
        np.array([[0.0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]] * 4),
        np.array([0.0, 1, 1, -1, -1] * 4),
    )
    mean, deviation = GaussianProcess(points, values).predict(np.array([[1.0, 0], [1, 1], [9, 9]]))
    assert mean == pytest.approx([1, 2, 0], abs=0.35)
    assert deviation[0] < deviation[1] < deviation[2]
    # The last point was played only from a start that raises every score by 2.
    points, values = np.array([[0.0], [0], [2]] * 3), np.array([-1.0, 1, 1] * 3)
    low, high = GaussianProcess(points, values, [0, 1, 1] * 3).predict(np.array([[0.0], [2]]))[0]
    assert high - low == pytest.approx(0, abs=0.2)


def test_a_speed_is_rescaled_where_it_shows_only_in_stacked_frames():
    def controller(frames):
        return centring([frames[1, 0], (frames[1, 0] - frames[0, 0]) / 0.25 / 4])

    def make():
        positions = TransformObservation(
            Cart(), lambda obs: obs[:1], gym.spaces.Box(-50, 50, (1,), np.float64)
        )
        return gym.wrappers.FrameStackObservation(positions, 2)

    result = repair_with(CORRECTIONS, controller, make(), budget=1500)
    assert result.history[0][1].fix.adjustments[0][:2] == ("lead", 1)
    assert mean_return(result.policy, make()) > mean_return(controller, make()) / 2


def test_lava_is_shown_as_a_wall_under_a_partial_view():
    from minigrid.wrappers import ImgObsWrapper

    def follow_the_wall(view):
        kinds = view[:, :, 0]
        if kinds[2, 6] == 1 and kinds[2, 5] == 2 != kinds[4, 6] and (kinds[3, 5] == 2 or kinds[4, 5] != 2):
            return 0  # Into a gap on the left.
        return 1 if kinds[3, 5] == 2 else 2

    def make(obstacle):
        return ImgObsWrapper(gym.make(f"MiniGrid-{obstacle}CrossingS9N1-v0", max_steps=60))

    def success(episode):
        return episode.total_reward > 0

    result = repair_with(["relabelled symbols"], follow_the_wall, make("Lava"), 3000, success=success)
    assert result.explanations == [
        "Replace each [9, 0, 0] in the observation by [2, 5, 0], before the old policy sees it."
    ]
    before = outcomes(follow_the_wall, make("Simple"), success, 20)
    assert outcomes(result.policy, make("Lava"), success, 20).tolist() == before.tolist()
    assert outcomes(follow_the_wall, make("Lava"), success, 20).sum() < before.sum() / 2


def test_an_action_that_has_become_fatal_is_replaced_by_another():
    class Pedals(gym.Env):
        """Each step needs the pedal that is shown. Pedal 2 also does for 1, which now breaks."""

        observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.steps = 0
            return 0, {}

        def step(self, action):
            is_right, self.steps = action == (0, 2, 2)[self.steps], self.steps + 1
            return self.steps % 3, float(is_right), not is_right or self.steps == 3, False, {}

    result = repair_with(CORRECTIONS, lambda obs: obs, Pedals(), 500, target=2.5)
    assert [result.policy.predict(shown)[0] for shown in range(3)] == [0, 2, 2]


class Road(gym.Env):
    """Three lanes, and a car at a random distance in one. To be in its lane when it arrives is fatal."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (3,), np.float64), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.lane, self.car, self.gap = 0, 1, -9, 0.0
        return self._seen(), {}

    def _seen(self):
        if self.gap <= 0:
            self.car, self.gap = self.np_random.integers(3), self.np_random.uniform(1, 4)
        return np.array([self.lane, self.car - self.lane, self.gap])

    def step(self, action):
        self.steps, self.lane, self.gap = self.steps + 1, min(max(self.lane + action - 1, 0), 2), self.gap - 1
        has_crashed = self.gap <= 0 and self.lane == self.car
        return self._seen(), 1.0, has_crashed, self.steps == 20, {}


def test_a_shield_swerves_only_when_it_must():
    result = repair_with(["a shield"], lambda obs: 1, Unseeded(Road()), 4000, target=19)
    assert mean_return(result.policy, Road()) > 18 > 12 > mean_return(lambda obs: 1, Road())
    assert result.policy.predict(np.array([[0, 0, 0.5], [2, 0, 0.5], [0, 2, 0.5]]))[0].tolist() == [2, 0, 1]


class Throttle(gym.Env):
    """The actions are slower, hold and faster. The faster it goes, the likelier is a crash."""

    observation_space, action_space = gym.spaces.Box(-1, 3, (1,), np.float64), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.speed = 0, 2
        return self.np_random.normal([self.speed], 0.05), {}

    def step(self, action):
        self.steps, self.speed = self.steps + 1, min(max(self.speed + action - 1, 0), 2)
        has_crashed = self.np_random.random() < (0.02, 0.1, 0.1)[self.speed]
        return self.np_random.normal([self.speed], 0.05), 1.0, has_crashed, self.steps == 10, {}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("wrap", [Unseeded, lambda env: env])
def test_two_actions_are_replaced_where_either_alone_gains_nothing_and_luck_hides_the_gain(wrap, seed):
    def cruise(obs):
        return 1 if obs[0] > 1.5 else 2

    options = {"success": lambda episode: not episode.terminated, "keep_starts": False, "seed": seed}
    result = repair_with(["replaced actions"], cruise, wrap(Throttle()), 3000, **options)
    assert result.policy.predict(np.array([[2.0], [1.0]]))[0].tolist() == [0, 0]


def test_a_replacement_that_is_refused_is_not_asked_for_again():
    env, asked = Throttle(), []
    options = {
        "proposers": ["replaced actions"],
        "success": lambda episode: not episode.terminated,
        "seed": 0,
    }
    session = gr.RepairSession(
        lambda obs: 1, env.observation_space, env.action_space, 1000, keep_starts=False, **options
    )
    while (request := session.ask()) is not None:
        if request.policy(np.array([2.0])) == 2:
            asked.append(request)
            session.refuse()
        else:
            request.policy.reset()
            session.tell(Runner(env).play(Actor(request.policy, env.action_space), request.seed))
    assert len(asked) == 1


@pytest.mark.parametrize("penalty", [20, 100])
def test_tuning_copes_with_a_fall_that_costs_all_that_the_steps_earned(penalty):
    class Ledge(Treadmill):
        """Pays 1 for each step, and ends at the twentieth unless the first motor is pushed."""

        def step(self, action):
            self.steps += 1
            has_fallen = self.steps == 20 and action[0] < 0.1
            return np.zeros(4, np.float32), 1.0 - penalty * has_fallen, has_fallen, self.steps == 30, {}

    result = repair_with(CORRECTIONS, lambda obs: np.zeros(4), Unseeded(Ledge()), 4000, target=25)
    assert mean_return(result.policy, Ledge()) == 30


def test_corrections_build_on_those_of_another_search(monkeypatch):
    half_mended = ActionCorrection().adjusted(Adjustment("gain", 0, -1.07))

    def hint(log):
        yield Proposal(half_mended)

    monkeypatch.setitem(PROPOSERS, "a hint", hint)
    env = TransformAction(Treadmill(), lambda action: action / [-1.07, 1, 1, 1] + [0, 0, 0.8, 0], None)
    result = repair_with(["a hint", *CORRECTIONS], lambda obs: obs, env, 12_000, target=990)
    assert result.policy.predict(np.full(4, 0.1))[0][0] == pytest.approx(-0.107)
    assert result.policy.predict(np.full(4, 0.1))[0][2] < -0.2


def test_the_steps_before_a_fall_do_not_mislead_the_critic():
    class Critic:
        discount = 0.0

        def __call__(self, rows):
            return rows[:, 0] ** 2

    rng = np.random.default_rng(0)
    true = rng.normal(size=(301, 1))
    # The sensor reads 0.5 high. In the fall, the rewards are as if it read 3 low.
    rewards = np.r_[true[:205, 0], 4 * true[205:300, 0] + 3.5] ** 2
    episode = gr.Episode(list(true + 0.5), [0] * 300, rewards.tolist(), terminated=True)
    (found,) = likely_offsets(Critic(), [episode])
    assert (found.value, found.share) == pytest.approx((-0.5, 1), abs=0.04)
    assert likely_offsets(Critic(), [gr.Episode(list(true[:2]), [0], [1.0], terminated=True)]) == []


def test_the_search_goes_on_if_every_whole_episode_of_a_fix_is_refused():
    env, refused = Unseeded(TransformAction(Treadmill(), lambda action: action + 0.4, None)), 0
    spaces = env.observation_space, env.action_space
    session = gr.RepairSession(lambda obs: obs, *spaces, 9000, proposers=CORRECTIONS, target=990, seed=0)
    while (request := session.ask()) is not None:
        if request.purpose == "Trying a fix":
            refused += 1
            session.refuse()
        else:
            actor = Actor(request.policy, env.action_space)
            session.tell(Runner(env).play(actor, request.seed, max_steps=request.max_steps))
    assert refused
    assert (session.steps, session.result().explanations) == (9000, [])


@pytest.mark.parametrize("delay", [0, 2])
def test_a_delay_is_noticed_in_the_steps_of_other_searches(delay):
    env = Unseeded(DelayActions(Cart(), delay))
    result = repair_with(["a predictor", *CORRECTIONS], centring, env, 2000, target=-1)
    assert (result.policy.fix.delay if result.found_by == "a predictor" else 0) == delay
    # The steps before the first action arrives are lost whatever is done.
    assert mean_return(result.policy, env) > mean_return(centring, Cart()) - 1.1 * delay - 0.3
