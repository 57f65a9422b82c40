import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

from gym_restructure.core.policies import Actor, detached
from gym_restructure.io.fingerprint import Fingerprint

LINE = spaces.Box(-100, 100, (1,))
TORQUE = spaces.Box(-2, 2, (1,))
ERRORS = [np.float32([value]) for value in (1, 2, 3)]
CALLS = []


class Integrator:
    total = 0.0

    def reset(self):
        self.total = 0.0

    def __call__(self, error):
        self.total += error[0]
        return [self.total]


def count_in_a_global(observation):
    CALLS.append(observation)
    return len(CALLS) if observation < 1 else count_in_a_global(observation - 1)


def integrator_without_reset():
    total = [0.0]

    def act(error):
        total[0] += error[0]
        return total

    return act


def test_a_controller_is_reset_with_each_episode():
    actor = Actor(Integrator(), LINE)
    assert [actor(error)[0] for error in ERRORS] == [1, 3, 6]
    actor.reset()
    assert actor(ERRORS[0]) == 1


def test_parallel_episodes_do_not_share_a_controller():
    actor = Actor(controller := Integrator(), LINE)
    _, states = actor.act_batch(ERRORS, None, [None] * 3)
    actions, _ = actor.act_batch(ERRORS, None, [states[0], None, states[2]])
    assert actions.tolist() == [[2], [2], [6]]
    assert controller.total == 0


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_a_batch_acts_as_its_episodes_do_alone(algorithm):
    model = algorithm("MlpPolicy" if algorithm is PPO else "MlpLstmPolicy", "Pendulum-v1", seed=0)
    together, alone = Actor(model, TORQUE), [Actor(model, TORQUE) for _ in range(3)]
    assert together.takes_batches
    states = [None] * 3
    for step, observations in enumerate(np.random.default_rng(0).normal(size=(5, 3, 3)).astype(np.float32)):
        if step == 2:
            states[1] = None
            alone[1].reset()
        actions, states = together.act_batch(observations, None, states)
        np.testing.assert_allclose(
            actions, [a(o) for a, o in zip(alone, observations, strict=True)], atol=1e-6
        )


def test_a_policy_cannot_edit_the_callers_observation():
    def shifting(observation):
        observation -= 1
        return observation

    observations = np.float32([[1], [2]])
    assert Actor(shifting, LINE).act_batch(observations)[0].tolist() == [[0], [1]]
    assert observations.tolist() == [[1], [2]]


def test_tensors_are_actions_and_other_answers_name_the_policy():
    weight = torch.ones(1, requires_grad=True)
    assert Actor(lambda _: 2 * weight, LINE)(0).tolist() == [2]
    assert Actor(lambda _: torch.tensor([1]), spaces.Discrete(2))(0) == 1

    def triple(_):
        return weight, weight, None

    for space in (LINE, spaces.Discrete(2)):
        with pytest.raises(ValueError, match="from the policy triple"):
            Actor(triple, space)(0)


def test_a_detached_policy_shares_no_state():
    assert detached(count_in_a_global)(2) == 3
    assert CALLS == []
    closure = integrator_without_reset()
    closure(ERRORS[0])
    assert detached(closure)(ERRORS[1]) == [3]
    assert closure(ERRORS[0]) == [2]
    lock = threading.Lock()
    assert detached(lambda _: lock.locked()) is None


def test_a_fingerprint_knows_a_controller_and_leaves_it_alone():
    controller = Integrator()
    controller(ERRORS[2])
    fingerprint = Fingerprint.take(controller, LINE, LINE, ERRORS)
    fingerprint.check(controller)
    assert controller.total == 3
    with pytest.raises(ValueError, match="acts differently"):
        fingerprint.check(lambda _: [0.0])


def test_a_fingerprint_with_no_steady_answer_says_so():
    fingerprint = Fingerprint.take(integrator_without_reset(), LINE, LINE, ERRORS)
    with pytest.warns(UserWarning, match="unchecked"):
        fingerprint.check(lambda _: [0.0])
