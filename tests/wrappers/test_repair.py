import gymnasium as gym
import numpy as np
from gymnasium import spaces
from hazards import Guess, zero

from gym_restructure.core.situations import Describer
from gym_restructure.fixes import Adjustment, ObservationCorrection, PatchedPolicy
from gym_restructure.wrappers import RepairWrapper


def test_a_fix_with_memory_starts_afresh_over_autoreset():
    def make(wrap):
        env = wrap(Guess(spaces.Box(-9, 9, (1,)), steps=2))
        lead = ObservationCorrection((Adjustment("lead", 0, 0.5),))
        wrapped = RepairWrapper(env, PatchedPolicy(zero, lead, Describer.for_env(env)))
        wrapped.reset(seed=0)
        return wrapped

    by_itself, by_hand = make(gym.wrappers.Autoreset), make(lambda env: env)
    shown = [by_itself.step(0)[0] for _ in range(4)]
    expected = [by_hand.step(0)[0], by_hand.step(0)[0], by_hand.reset()[0], by_hand.step(0)[0]]
    np.testing.assert_equal(shown, expected)
