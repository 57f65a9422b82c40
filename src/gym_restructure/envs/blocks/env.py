"""The Gymnasium shell of the blocks world."""

from array import array
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_count, check_discrete_action
from gym_restructure.envs.blocks.description import blocks_description
from gym_restructure.envs.blocks.drawing import draw_frame, draw_text
from gym_restructure.envs.blocks.dynamics import Blocks, block_names, new_world, towers
from gym_restructure.envs.window import Window

Observation = NDArray[np.int64]


class BlocksWorldEnv(gym.Env[Observation, Any]):
    """Stack n blocks into one tower, a on b on c and so on (Matsui et al., sections 3.1 and 4).

    Observation: `MultiDiscrete([n + 1] * n)`. Entry x is the block under block x (a = 0), or n for the table.

    Action: `Discrete(n * n)`. `x * n + y` stacks x on y, and `x * n + x` puts x down. A move that is
    impossible or forbidden changes nothing and costs a step.

    Reward: 10 on the step that reaches the goal, which ends the episode, and -1 on any other.

    Start: uniform over all states but the goal, or the observation given as `reset(options={"state": ...})`.

    Info: `is_success`; `illegal_move`, if the mask ruled the move out; and `action_mask`, as int8.

    There are 73 states for 4 blocks, 4,051 for 6 and 58,941,091 for 10, and `all_states` lists them.
    `description` has the paper's facts (Fig. 5) and modes, less `(+term) = (#term)`, which nothing uses.
    `max_episode_steps` can only shorten an episode. In a VecEnv, call `env_method("set_rule", True)`.

    Args:
        n_blocks: From 2 to 26.
        no_on_to_on: The paper's change: a block that lies on another may only be moved to the table.
        max_steps: Episodes are truncated after this many steps. By default, 3n - 2.
        render_mode: `"ansi"`, `"rgb_array"` or `"human"`.

    Example:
        >>> env = gym.make("BlocksWorld-v0", n_blocks=2)
        >>> _ = env.reset(options={"state": [2, 2]})
        >>> env.step(1)[1:3]  # Stack a on b.
        (10.0, True)
    """

    metadata = {"render_modes": ["ansi", "rgb_array", "human"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        n_blocks: int = 4,
        no_on_to_on: bool = False,
        max_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        modes = self.metadata["render_modes"]
        if render_mode is not None and render_mode not in modes:
            raise ValueError(f"render_mode={render_mode!r} is not allowed: expected None or one of {modes}.")
        n = len(block_names(n_blocks))
        self.render_mode = render_mode
        self.observation_space = gym.spaces.MultiDiscrete([n + 1] * n)
        self.action_space = gym.spaces.Discrete(n * n)
        self.description = blocks_description(n)
        self._world = new_world(
            n, False, 3 * n - 2 if max_steps is None else check_count("max_steps", max_steps)
        )
        self._window = Window("BlocksWorld", self.metadata["render_fps"])
        # The mask of the last state for which one was asked.
        self._masked_state = array("q")
        self._mask = np.zeros(n * n, np.int8)
        self.set_rule(no_on_to_on)

    @property
    def n_blocks(self) -> int:
        return self._world.n

    @property
    def max_steps(self) -> int:
        return self._world.max_steps

    @property
    def no_on_to_on(self) -> bool:
        return self._world.no_on_to_on

    def set_rule(self, no_on_to_on: bool) -> None:
        """Switch `no_on_to_on` from the next step on. Resets and copies keep it, but `spec` does not."""
        if not isinstance(no_on_to_on, bool | np.bool_):
            raise ValueError(f"no_on_to_on={no_on_to_on!r} is not allowed: expected True or False.")
        self._world = self._world._replace(no_on_to_on=bool(no_on_to_on))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if not options:
            self._world.reset(self.np_random)
        elif set(options) == {"state"}:
            self._start_from(options["state"])
        else:
            raise ValueError(f"options={options!r} is not allowed: the only option is 'state'.")
        return self._show(), {"action_mask": self._current_mask().copy()}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        world = self._world
        move = check_discrete_action(action, world.n * world.n)
        illegal = not world.is_possible(*divmod(move, world.n))
        reward, terminated, truncated = world.step(move, self.np_random)
        info = {"is_success": terminated, "illegal_move": illegal, "action_mask": self._current_mask().copy()}
        return self._show(), reward, terminated, truncated, info

    def action_masks(self) -> NDArray[np.bool_]:
        """Mark the moves of clear blocks to clear places. The mask does not reveal `no_on_to_on`."""
        return self._current_mask().astype(bool)

    def compiled_dynamics(self) -> Blocks:
        """Hand the rules and the live state to the tabular agents' compiled loop."""
        return self._world

    def render(self) -> Any:
        below = self._world.observation
        if self.render_mode == "ansi":
            return draw_text(below)
        if self.render_mode == "rgb_array":
            return draw_frame(below)
        if self.render_mode == "human":
            self._window.show(draw_frame(below))
        return None

    def close(self) -> None:
        self._window.close()

    def _show(self) -> Observation:
        if self.render_mode == "human":
            self.render()
        return np.array(self._world.observation, np.int64)

    def _current_mask(self) -> NDArray[np.int8]:
        world = self._world
        if self._masked_state != world.observation:
            self._masked_state = array("q", world.observation)
            legal = [0] * len(self._mask)
            count = world.legal_actions(legal)
            self._mask.fill(0)
            for action in legal[:count]:
                self._mask[action] = 1
        return self._mask

    def _start_from(self, state: Any) -> None:
        world, n = self._world, self._world.n
        given = np.asarray(state)
        below = given.tolist()
        if given.shape != (n,) or given.dtype.kind not in "iu" or sum(map(len, towers(below))) != n:
            raise ValueError(
                f"state={state!r} is not allowed: expected {n} integers that form towers, entry x being the "
                f"block under block x, or {n} for the table."
            )
        if below == list(range(1, n + 1)):
            raise ValueError(f"state={state!r} is the goal: an episode has to start elsewhere.")
        world.steps[0] = 0
        for block, under in enumerate(below):
            world.observation[block] = under
            world.above[block] = below.index(block) if block in below else n
