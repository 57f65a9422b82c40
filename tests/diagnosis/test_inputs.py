"""What `diagnose` asks of its inputs, and what it leaves as it was."""

import json
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx
from simulators import Puck, Tampered, at_random, diagnosed, episodes_of, named

import gym_restructure as gr
from gym_restructure.cli import main
from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis import watchdog
from gym_restructure.experiments.benchmark.opaque import OpaqueEnv
from gym_restructure.fixes import NO_FIX, FixedPolicy
from gym_restructure.fixes.limits import Limits


def test_takes_exactly_its_budget_and_leaves_the_old_env_and_global_generators_alone():
    taken = []
    real = OpaqueEnv(Tampered(Puck(wind=(1, 0)), lambda _, action: taken.append(action) or action))
    simulator = Puck()
    simulator.reset(seed=0)
    before = pickle.dumps((vars(simulator), np.random.get_state()))
    diagnosis = gr.diagnose(at_random(real), real, env_before=simulator, budget=130)
    assert len(taken) == diagnosis.steps == 130 and named(diagnosis) == {"wind[0]": approx(1, rel=0.01)}
    assert pickle.dumps((vars(simulator), np.random.get_state())) == before


def test_explores_only_if_allowed():
    for explore in (False, True):
        taken = []
        real = Tampered(Puck(wind=(1, 0)), lambda _, action, taken=taken: taken.append(action) or action)
        # With no reward for it and a steady action, wind cannot be told from a motor's offset.
        real.unwrapped.cost = 0
        gr.diagnose(lambda _: [0.3, 0.3], real, env_before=Puck(cost=0), budget=150, explore=explore)
        assert (np.ptp(taken) > 0) == explore


@pytest.mark.parametrize("are_its_own", [False, True])
def test_explores_within_the_limits(are_its_own):
    taken = []
    real = Tampered(Puck(wind=(1, 0)), lambda _, action: taken.append(action) or action)
    real.unwrapped.cost = 0
    limits = {"max_deviation": 0.05, "forbid": lambda _, action: action[0] > 0.31}
    policy = lambda _: [0.3, 0.3]  # noqa: E731
    if are_its_own:
        policy, limits = FixedPolicy(policy, NO_FIX, Describer.for_env(real), Limits(**limits)), {}
    gr.diagnose(policy, real, env_before=Puck(cost=0), budget=150, **limits)
    assert np.min(taken, axis=0) == approx([0.25, 0.25], abs=1e-6)
    assert np.max(taken, axis=0) == approx([0.305, 0.35], abs=0.005)


def spoiled(change):
    episodes = episodes_of(Puck(), 80)
    change(episodes[1])
    return episodes


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        (
            spoiled(lambda e: e.observations[3].fill(np.nan)),
            "Episode 1 has NaN or infinity in its observation at step 3",
        ),
        (
            spoiled(lambda e: e.actions[2].fill(np.inf)),
            "Episode 1 has NaN or infinity in its action at step 2",
        ),
        (spoiled(lambda e: e.observations.pop()), "Episode 1 has 40 observations for 40 actions"),
        (spoiled(lambda e: e.rewards.pop()), "Episode 1 has 39 rewards"),
        (spoiled(lambda e: e.actions.__setitem__(0, np.zeros(3))), "actions that differ in shape"),
        (episodes_of(gym.make("Pendulum-v1"), 5), r"observations of shape \(3,\): env_before expects"),
        ([], "hold no steps"),
    ],
)
def test_refuses_a_log_that_does_not_fit(episodes, message):
    with pytest.raises(ValueError, match=message):
        gr.diagnose(episodes=episodes, env_before=Puck())


def test_refuses_other_arguments_that_do_not_fit():
    real, log = OpaqueEnv(Puck()), episodes_of(Puck(), 5)
    with pytest.raises(ValueError, match="env_before's observation_space is"):
        gr.diagnose(at_random(real), real, env_before=gym.make("Pendulum-v1"))
    with pytest.raises(TypeError, match="needs a policy and the changed env"):
        gr.diagnose(env=real, env_before=Puck())
    with pytest.raises(TypeError, match="env_before is a str"):
        gr.diagnose(episodes=log, env_before="Pendulum-v1")
    with pytest.raises(TypeError, match="as read_episodes gives"):
        gr.diagnose(episodes="log.npz", env_before=Puck())
    with pytest.raises(TypeError, match=r"knobs\['tilt'\]"):
        gr.diagnose(episodes=log, env_before=Puck(), knobs={"tilt": 3})
    with pytest.raises(ValueError, match="budget=0"):
        gr.diagnose(at_random(real), real, env_before=Puck(), budget=0)


class Locked(Puck):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def test_an_env_that_cannot_be_copied_can_be_given_as_a_function():
    log = episodes_of(Puck(wind=(1, 0)), 80)
    with pytest.raises(TypeError, match="pass a function that makes it"):
        gr.diagnose(episodes=log, env_before=Locked())
    assert named(gr.diagnose(episodes=log, env_before=Locked)) == {"wind[0]": approx(1, rel=0.01)}


class Fragile(Puck):
    raises, blows_up, loops = 1.0, 1.0, 1.0

    def step(self, action):
        if self.raises != 1:
            raise RuntimeError("Not that.")
        while self.loops != 1:
            pass
        return super().step(action if self.blows_up == 1 else action * np.nan)


def test_passes_over_knobs_that_raise_blow_up_or_hang(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE", 0.2)
    assert named(diagnosed(Puck(wind=(1, 0)), Fragile())) == {"wind[0]": approx(1, rel=0.01)}


@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("make", [Puck, lambda: gym.make("FrozenLake-v1"), lambda: gym.make("CartPole-v1")])
def test_a_handful_of_steps_asks_for_more(make, steps):
    diagnosis = diagnosed(make(), make(), steps=steps)
    assert not diagnosis.changes and diagnosis.wants == "steps"


def test_a_long_log_without_rewards_is_sampled():
    episodes = episodes_of(Puck(wind=(1, 0)), 400) * 100
    for episode in episodes:
        episode.rewards = []
    diagnosis = gr.diagnose(episodes=episodes, env_before=Puck())
    assert diagnosis.steps == 40_000 and len(diagnosis.traces.real) <= 1000
    assert named(diagnosis) == {"wind[0]": approx(1, rel=0.01)}


def test_says_when_it_ran_out_of_time():
    diagnosis = diagnosed(Puck(wind=(1, 0)), Puck(), max_seconds=1e-9)
    assert diagnosis.differs and not diagnosis.changes and "max_seconds" in str(diagnosis)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "swinger.py").write_text("def policy(obs):\n    return [1.0 if obs[2] > 0 else -0.5]\n")
    live = ["--env", "Pendulum-v1", "--env-attr", "m=2", "--policy", "swinger.py:policy", "--budget", "100"]
    assert main(["diagnose", "--env-before", "Pendulum-v1", *live]) == 0
    assert capsys.readouterr().out.startswith("m has changed from 1 to 2")
    (episode,) = episodes_of(gym.make("Pendulum-v1", g=4.0), 100)
    observations = np.array(episode.observations)
    arrays = {"observations": observations[:-1], "next_observations": observations[1:]}
    np.savez("log.npz", actions=np.array(episode.actions), terminals=np.zeros(100), **arrays)
    logged = ["--env-before", "Pendulum-v1", "--env-before-kwargs", "g=8.0", "--episodes", "log.npz"]
    assert main(["diagnose", *logged, "--json"]) == 0
    (change,) = json.loads(capsys.readouterr().out)["changes"]
    assert (change["name"], change["before"], change["after"]) == ("g", 8, approx(4, rel=0.01))
    assert main(["diagnose", "--env-before", "Pendulum-v1"]) == 1
    assert "--episodes" in capsys.readouterr().err
