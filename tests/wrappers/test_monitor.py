import copy
import pickle
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gym_restructure.wrappers import ChangeMonitor
from gym_restructure.wrappers.cusum import Cusum


class Coin(gym.Env):
    """Episodes of one step, which succeed at a chosen rate."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, rate):
        self.rate = rate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        won = bool(self.np_random.random() < self.rate)
        return 0, float(won), True, False, {"is_success": won}


def play(env):
    env.reset()
    return env.step(0)[4]


def mean_run_length(test, rate, outcomes):
    alarms = 0
    for succeeded in (np.random.default_rng(0).random(outcomes) < rate).tolist():
        if test.update(succeeded):
            alarms, test.statistic = alarms + 1, 0.0
    return outcomes / alarms


def test_a_fall_from_95_to_50_percent_is_flagged_within_ten_episodes():
    env = ChangeMonitor(Coin(0.5), 0.95)
    env.reset(seed=0)
    delays = []
    for _ in range(400):
        while not play(env)["policy_broken"]:
            pass
        delays.append(env.episodes)
        env.rearm()
    assert np.mean(delays) < 10


@pytest.mark.parametrize(
    ("expected", "broken", "rate"), [(0.95, 0.475, 0.001), (0.7, 0.5, 0.01), (0.3, 0.1, 0.004)]
)
def test_false_alarms_come_at_nearly_the_chosen_rate_and_no_oftener(expected, broken, rate):
    length = mean_run_length(Cusum(expected, broken, rate), expected, 600_000)
    assert 0.95 / rate < length < 1.6 / rate


def test_a_tiny_fall_gets_the_textbook_threshold():
    assert Cusum(0.5, 0.49, 1e-12).threshold == pytest.approx(-np.log(1e-12))


def test_the_alarm_calls_back_once_and_stays_raised_until_rearmed():
    calls = []
    env = ChangeMonitor(Coin(0.0), 0.95, on_change=lambda monitor: calls.append(monitor.episodes))
    assert [play(env)["policy_broken"] for _ in range(5)] == [False, False, True, True, True]
    assert calls == [3]
    env.unwrapped.rate = 1.0
    assert play(env)["policy_broken"]
    env.rearm(0.8)
    assert (env.broken, env.evidence, env.broken_success) == (False, 0, 0.4)
    assert not play(env)["policy_broken"]


def test_success_sees_the_whole_episode_and_abandoned_ones_do_not_count():
    seen = []
    env = ChangeMonitor(
        gym.make("FrozenLake-v1", is_slippery=False), 0.9, success=lambda episode: bool(seen.append(episode))
    )
    env.reset()
    env.step(2)
    env.reset()
    env.step(1)
    env.step(2)
    assert [(episode.observations, episode.actions, episode.terminated) for episode in seen] == [
        ([0, 4, 5], [1, 2], True)
    ]


def test_the_reward_threshold_is_the_default_test():
    env = ChangeMonitor(gym.make("CartPole-v1"), 0.95)
    for seed in range(3):
        env.reset(seed=seed)
        while "policy_broken" not in env.step(0)[4]:
            pass
    assert env.broken


def test_it_passes_the_checker_copies_and_is_rebuilt_from_its_spec():
    env = ChangeMonitor(gym.make("BlocksWorld-v0"), 0.9, broken_success=0.7, false_alarm_rate=0.01)
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env, skip_render_check=True)
    rebuilt = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    for other in (rebuilt, copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert (other.expected_success, other.broken_success, other.false_alarm_rate) == (0.9, 0.7, 0.01)


@pytest.mark.parametrize(
    "arguments",
    [
        {"expected_success": 95},
        {"expected_success": 1.0},
        {"expected_success": None},
        {"expected_success": float("nan")},
        {"expected_success": 0.9, "broken_success": 0.9},
        {"expected_success": 0.9, "false_alarm_rate": 0},
    ],
)
def test_bad_rates_are_named(arguments):
    with pytest.raises(ValueError, match=f"{list(arguments)[-1]}=.* is not allowed"):
        ChangeMonitor(Coin(1), **arguments)


def test_the_callback_logs_the_alarm_and_stops_learning(tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.logger import configure

    from gym_restructure.wrappers.sb3 import ChangeCallback

    model = A2C("MlpPolicy", ChangeMonitor(Coin(0.0), 0.95), seed=0)
    model.set_logger(configure(str(tmp_path), ["json"]))
    model.learn(100, callback=ChangeCallback(stop=True))
    assert model.num_timesteps == 3
    assert '"monitor/policy_broken": 1' in (tmp_path / "progress.json").read_text()
    with pytest.raises(ValueError, match="wrap each env"):
        A2C("MlpPolicy", Coin(0.0)).learn(5, callback=ChangeCallback())


def test_the_example_notices_and_repairs_two_changes(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "two_changes.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("raises its alarm") >= 2
    assert "100 of the last 100 episodes" in printed


class Paid(Coin):
    """Episodes of one step, with no flag, whose return is drawn by `draw(rng)`."""

    def __init__(self, draw, threshold=None):
        self.draw, self.spec = draw, gym.envs.registration.EnvSpec("Paid-v0", reward_threshold=threshold)

    def step(self, action):
        return 0, float(self.draw(self.np_random)), True, False, {}


def episodes_to_alarm(env, seed=0, most=3000):
    env.reset(seed=seed)
    while env.episodes < most and not play(env)["policy_broken"]:
        pass
    return env.episodes


AT_THE_THRESHOLD = {
    "spread": (lambda rng: rng.normal(8, 2.6), 8),
    "negative": (lambda rng: -rng.gamma(9, 12), -108),
    "won or lost": (lambda rng: rng.random() < 0.7, 0.7),
    "rare disasters": (lambda rng: 500 * (rng.random() < 0.95), 475),
}


@pytest.mark.parametrize(("draw", "mean"), AT_THE_THRESHOLD.values(), ids=AT_THE_THRESHOLD)
def test_a_mean_return_at_the_threshold_keeps_to_the_false_alarm_rate(draw, mean):
    lengths = [
        episodes_to_alarm(ChangeMonitor(Paid(draw, mean), false_alarm_rate=0.01), seed, 300)
        for seed in range(40)
    ]
    assert sum(length < 300 for length in lengths) / sum(lengths) < 0.01


def test_returns_on_both_sides_of_the_threshold_are_no_failures_but_a_fall_in_their_mean_is():
    for seed in range(5):
        env = ChangeMonitor(Paid(lambda rng: rng.normal(8.2, 2.6), threshold=8), 0.95)
        assert episodes_to_alarm(env, seed, most=500) == 500
        env.unwrapped.draw = lambda rng: rng.normal(5, 2.6)
        assert episodes_to_alarm(env, seed) < 600


def test_an_expected_return_needs_no_threshold_and_can_be_replaced():
    env = ChangeMonitor(Paid(lambda rng: rng.normal(3000, 100)), expected_return=3500)
    assert episodes_to_alarm(env) < 50
    env.rearm(expected_return=2900)
    assert episodes_to_alarm(env, most=300) == 300


def test_episodes_are_counted_over_autoreset():
    seen = []
    lake = gym.wrappers.Autoreset(gym.make("FrozenLake-v1", is_slippery=False))
    env = ChangeMonitor(lake, 0.9, success=lambda episode: bool(seen.append(episode.observations)))
    env.reset()
    for _ in range(40):
        env.step(1)
    assert (env.episodes, env.broken) == (10, True)
    assert seen[:2] == [[0, 4, 8, 12]] * 2


@pytest.mark.parametrize("otherwise", [{"success": 0.0}, {}])
def test_a_success_flag_in_mid_episode_counts(otherwise):
    class Touch(Coin):
        def step(self, action):
            return 0, 0.0, action == 0, False, {"success": 1.0} if action and self.rate else otherwise

    def run(rates):
        for env.unwrapped.rate in rates:
            env.reset()
            env.step(1)
            env.step(0)
        return env.broken

    env = ChangeMonitor(Touch(1), 0.95)
    assert not run([0] + [1] * 50)
    assert run([0] * 3)


def test_an_env_that_never_tells_success_is_refused():
    with pytest.raises(ValueError, match="say what success is"):
        episodes_to_alarm(ChangeMonitor(Paid(lambda rng: 1), 0.9))
