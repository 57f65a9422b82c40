"""Policies and envs as people really have them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from by_hand import Rail, centre
from corridor import Corridor, walk
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from repair_worlds import outcomes

import gym_restructure as gr


class PI:
    def __init__(self, gain=2.0):
        self.gain, self.integral, self.calls = gain, np.zeros(2), 0

    def reset(self):
        self.integral = np.zeros(2)

    def __call__(self, observation):
        self.integral, self.calls = self.integral + observation, self.calls + 1
        return np.clip(-self.gain * (observation + 0.02 * self.integral), -1, 1)


def test_a_controller_with_an_integrator_is_reset_and_never_disturbed(tmp_path):
    controller, env = PI(), Rail(-1.0)
    result = gr.repair(controller, env, seed=0, checkpoint=tmp_path / "session.zip")
    assert (result.status, result.explanations) == ("repaired", ["Reverse the sign of action[1]."])
    assert controller.calls == result.env_steps
    integral = controller.integral.copy()
    result.policy.save(tmp_path / "fix.zip")
    policy, session = gr.load(tmp_path / "fix.zip", controller), gr.load(tmp_path / "session.zip", controller)
    assert (controller.calls, controller.integral.tolist()) == (result.env_steps, integral.tolist())
    assert session.result().status == "repaired"
    assert outcomes(policy, env, episodes=30).all()
    for name in ("fix.zip", "session.zip"):
        with pytest.raises(ValueError, match="not the old policy"):
            gr.load(tmp_path / name, PI(gain=0.0))


def test_each_env_of_a_vector_has_its_own_integrator():
    result = gr.repair(PI(), SyncVectorEnv([Rail] * 3), seed=0)
    assert result.status == "nothing broken"
    for episode, _ in result.old_episodes:
        assert np.allclose(list(map(PI(), episode.observations[:-1])), episode.actions)


class Configured(gym.Wrapper):
    """As highway-env after `configure()`: the spaces change at the next reset."""

    def __init__(self):
        super().__init__(Rail(-1.0))
        self.observation_space = spaces.Box(-1, 1, (5, 5))

    def reset(self, **options):
        self.observation_space = self.env.observation_space
        return self.env.reset(**options)


class Model:
    observation_space, action_space = Rail.observation_space, Rail.action_space

    def predict(self, observation, deterministic=True):
        return centre(observation), None


@pytest.mark.parametrize("policy", [centre, Model()])
def test_spaces_that_change_at_the_first_reset(policy, tmp_path):
    result = gr.repair(policy, Configured(), seed=0, checkpoint=tmp_path / "session.zip")
    assert (result.status, result.resets) == ("repaired", gr.repair(policy, Rail(-1.0), seed=0).resets + 1)
    session = gr.RepairSession(policy, Rail.observation_space, Rail.action_space, seed=0)
    assert gr.resume(session, Configured()).status == "repaired"


class Flagged(gym.Wrapper):
    """Gives no reward, and tells of success in its own way."""

    def __init__(self, tell, pit=1):
        super().__init__(Corridor(pit))
        self.tell = tell

    def step(self, action):
        cell, _, terminated, truncated, info = self.env.step(action)
        return cell, 0.0, terminated, truncated, self.tell(cell, info["is_success"])


FLAGS = {
    "success": lambda cell, won: {"success": float(won)},
    "only on success": lambda cell, won: {"is_success": True} if won else {},
    "success, only on success": lambda cell, won: {"success": True} if won else {},
}


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize("seed", range(4))
def test_success_flags(flag, seed):
    result = gr.repair(walk, Flagged(FLAGS[flag]), seed=seed)
    assert (result.status, result.level) == ("repaired", 0.9)
    assert outcomes(result.policy, Corridor()).all()


def test_success_in_mid_episode_counts_and_is_saved(tmp_path):
    class Passing(Rail):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, {"success": info["is_success"] and self.steps == 8}

    result = gr.repair(centre, Passing(-1.0), seed=0, checkpoint=tmp_path / "session.zip")
    assert (result.status, result.after.rate, result.before.rate) == ("repaired", 1, 0)
    assert len(result.old_episodes[0][0].infos) == 10
    assert gr.load(tmp_path / "session.zip", centre).result().after == result.after


def test_a_policy_may_return_tensors():
    weight = torch.tensor(-2.0, requires_grad=True)
    result = gr.repair(lambda obs: (weight * torch.as_tensor(obs)).clamp(-1, 1), Rail(-1.0), seed=0)
    assert result.explanations == ["Reverse the sign of action[1]."]
    assert gr.repair(lambda cell: torch.tensor([0]), Corridor(), seed=0).status == "repaired"


def test_a_policy_that_returns_a_triple_is_named():
    def actor_critic(cell):
        return torch.tensor(0), torch.tensor(-0.7), torch.zeros(3, requires_grad=True)

    for env in (Corridor(), Rail()):
        with pytest.raises(ValueError, match="policy actor_critic"):
            gr.repair(actor_critic, env)
