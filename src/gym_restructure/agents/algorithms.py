"""The three algorithms. Each names its default rule and its presets; the rules' fields are its keywords."""

from typing import ClassVar

from gym_restructure import tabular
from gym_restructure.agents.base import TabularAlgorithm

Presets = dict[str, tabular.LearningRule]


class QLearning(TabularAlgorithm):
    """Q-learning. See `QRule` for the settings. `preset="paper"` is the setting of Uragami et al.

    Example:
        >>> import gymnasium as gym
        >>> lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> model = QLearning("TabularPolicy", lake, epsilon=0.5, seed=0).learn(500)
        >>> int(model.predict(0, deterministic=True)[0])  # To the right.
        2
    """

    presets: ClassVar[Presets] = {"default": tabular.QRule(), "paper": tabular.PAPER_Q}


class LSQ(TabularAlgorithm):
    """LS-Q. See `LSRule` for the settings. `preset="paper"` is the setting of Uragami et al."""

    presets: ClassVar[Presets] = {"default": tabular.DEFAULT_LS, "paper": tabular.PAPER_LS}


class ProfitSharing(TabularAlgorithm):
    """Profit sharing; `forgetting=0.9999` makes it forgettable.

    The default is `MeanProfitSharingRule`, which copes with long episodes and with costs. `preset="paper"` is
    `ProfitSharingRule`, that of Matsui et al. See those for the settings.
    """

    presets: ClassVar[Presets] = {
        "default": tabular.MeanProfitSharingRule(),
        "paper": tabular.ProfitSharingRule(),
    }
