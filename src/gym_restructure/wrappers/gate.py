"""The gate: any agent trains behind it, and acts only where the old policy is expected to fail."""

import os
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_restructure.core.episodes import MAX_EPISODE_STEPS
from gym_restructure.core.policies import Mask, check_spaces
from gym_restructure.core.spaces import check_discrete_action
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure import FailurePredicate
from gym_restructure.failure.routing import FailureLike, GateDecision, Router
from gym_restructure.io.archive import PathLike
from gym_restructure.loading import load_policy
from gym_restructure.wrappers.recording import live, recorded

StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
_MASKABLE = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class PreconditionGateWrapper(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Takes the old policy's action, in place of the agent's, wherever `failure` does not hold.

    There `action_masks()` allows that action alone. Each step's `info` gives the `controller`, "old" or
    "new", and the `executed_action`. Evaluate and deploy the trained agent as a `GatedPolicy`.

    The old policy plays greedily, with its masks and recurrent state. Give the env raw observations, since
    the policy's `VecNormalize` and `VecFrameStack` are applied. A callable is asked at every step. If it has
    a `reset()`, each episode plays a fresh copy, and otherwise copies of the gate share it. The answers of
    rules, SB3 models and tables are remembered for 65,536 states, or until further training.

    `reset` takes no step, even with `skip_trusted`, so the agent may see a start where the old policy acts.
    Given paths and text, the gate's spec is plain JSON, as rl_zoo3's `env_wrapper` needs.

    Args:
        env: The changed env.
        old_policy: Anything with SB3's `predict`, a callable `obs -> action`, or a path for `load_policy`.
        failure: The result of `learn_failure`, a callable `obs -> bool`, Prolog text, or the path of either.
        skip_trusted: After each step, let the old policy play on until `failure` holds or the episode ends.
            The rewards are summed, and `info["real_steps"]` counts the env's steps in that call.
        features: What Prolog text or a saved `failure` reads, as in `learn_failure`.
        algo: As in `load_policy`: only for an SB3 file with classes of your own, whose code is then run.

    Attributes:
        real_steps: All the steps that the env has taken behind this gate.

    Example:
        >>> lake = gym.make("FrozenLake-v1", is_slippery=False)
        >>> env = PreconditionGateWrapper(lake, lambda cell: 2, "fail(S) :- obs(S,2).")
        >>> _ = env.reset()
        >>> [env.step(1)[4]["controller"] for _ in range(3)]
        ['old', 'old', 'new']
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        old_policy: Any,
        failure: FailureLike | PathLike,
        *,
        skip_trusted: bool = False,
        features: Description | Features | None = None,
        algo: str | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self,
            old_policy=recorded(old_policy),
            failure=recorded(failure),
            skip_trusted=skip_trusted,
            features=recorded(features),
            algo=algo,
        )
        gym.Wrapper.__init__(self, env)
        if not isinstance(skip_trusted, bool):
            raise ValueError(f"skip_trusted={skip_trusted!r} is not allowed: expected True or False.")
        self.skip_trusted = skip_trusted
        self.real_steps = 0
        self._env_masks = (
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        )
        self._features = live(features)
        self._observation: Any = None
        self._old_state: Any = None
        self._has_ended = False
        self._decision: GateDecision | None = None
        is_path = isinstance(old_policy, str | os.PathLike)
        old_policy = load_policy(old_policy, algo) if is_path else live(old_policy)
        try:
            check_spaces(old_policy, self.observation_space, self.action_space)
        except ValueError:
            env.reset()  # Some envs, such as highway-env's after `configure`, update their spaces only now.
        self._fit_spaces(old_policy, live(failure))

    def _fit_spaces(self, old_policy: Any, failure: FailureLike | PathLike) -> None:
        self.router = self._router(old_policy, failure)
        self._spaces = self.observation_space, self.action_space
        space = self.action_space
        self._choices = (int(space.n), int(space.start)) if isinstance(space, spaces.Discrete) else None

    @property
    def old_policy(self) -> Any:
        return self.router.old.policy

    @property
    def failure(self) -> FailureLike:
        return self.router.failure

    def set_failure(self, failure: FailureLike | PathLike) -> None:
        """Gate by `failure` from the next step on. In a VecEnv, call this through `env_method`."""
        router = self._router(self.old_policy, failure)
        if self._decision is not None:
            # The old policy is not asked twice about one step, since it may be counting them.
            self._decision = self._decision._replace(
                fails=router.fails(self._observation, self._decision.old_action)
            )
        router.old.is_recurrent = self.router.old.is_recurrent
        self.router = router

    def _router(self, old_policy: Any, failure: FailureLike | PathLike) -> Router:
        if isinstance(failure, str | os.PathLike):
            failure = FailurePredicate.read(failure, old_policy, self.env, self._features)
        return Router(old_policy, failure, self.observation_space, self.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # No step is taken here, even with `skip_trusted`: its reward and its ending would have no way out.
        self._observation, info = self.env.reset(seed=seed, options=options)
        if self._spaces != (self.observation_space, self.action_space):
            self._fit_spaces(self.old_policy, self.failure)
        self._old_state, self._decision, self._has_ended = self.router.start(), None, False
        self._look()
        return self._observation, info

    def _look(self) -> GateDecision:
        """Work out who acts in the present state."""
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset() before step() or action_masks().")
        mask = self._env_masks() if self._env_masks and self.router.old.takes_masks else None
        self._decision = self.router.decide(self._observation, mask, self._old_state)
        return self._decision

    def step(self, action: Any) -> StepResult:
        if self._choices:
            action = check_discrete_action(action, *self._choices)
        return self._step_and_skip(action) if self.skip_trusted else self._step(action)

    def _step(self, action: Any) -> StepResult:
        fails, old_action, old_state = self._decision or self._look()
        executed = action = action if fails else old_action
        if not self._choices:
            # Neither the env nor the caller may reach the remembered action.
            action, executed = deepcopy(action), self._copy_for_info(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.real_steps += 1
        # Under `Autoreset`, the step after an episode's end begins the next one.
        old_state = self.router.start() if self._has_ended else old_state
        self._observation, self._old_state, self._decision = observation, old_state, None
        self._has_ended = terminated or truncated
        if not self._has_ended:
            self._look()
        info = {**info, "controller": "new" if fails else "old", "executed_action": executed}
        return observation, reward, terminated, truncated, info

    def _copy_for_info(self, action: Any) -> Any:
        # A vector env's batched info takes its dtype from the first env, so the dtype must not vary.
        space = self.action_space
        return deepcopy(action) if space.shape is None else np.array(action, dtype=space.dtype)

    def _step_and_skip(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, first = self._step(action)
        total, steps, info = float(reward), 1, first
        while self._decision is not None and not self._decision.fails:
            if steps >= MAX_EPISODE_STEPS:
                raise ValueError(
                    f"The old policy played {steps:,} steps and the episode has not ended: give the env a "
                    "time limit, with gym.make(..., max_episode_steps=...)."
                )
            observation, reward, terminated, truncated, info = self._step(None)
            total, steps = total + float(reward), steps + 1
        info.update(
            controller=first["controller"], executed_action=first["executed_action"], real_steps=steps
        )
        return observation, total, terminated, truncated, info

    def has_wrapper_attr(self, name: str) -> bool:
        # Callers ask this to learn whether the env has masks, and continuous actions have none.
        if name == "action_masks" and not isinstance(self.action_space, _MASKABLE):
            return False
        return super().has_wrapper_attr(name)

    def action_masks(self) -> Mask:
        """Mark the old policy's action alone where it is trusted, and the env's legal actions elsewhere."""
        if not isinstance(self.action_space, _MASKABLE):
            raise TypeError(f"The actions of {self.action_space} cannot be masked: only discrete ones can.")
        decision = self._decision or self._look()
        if decision.fails and self._env_masks:
            return np.array(self._env_masks(), dtype=bool)
        if self._choices:
            size, allowed = self._choices[0], decision.old_action - self._choices[1]
        else:
            # sb3-contrib lays the choices of all the action's parts end to end.
            space, chosen = self.action_space, np.ravel(decision.old_action)
            counts = np.ravel(getattr(space, "nvec", np.full(len(chosen), 2)))
            size, allowed = (
                counts.sum(),
                counts.cumsum() - counts + chosen - np.ravel(getattr(space, "start", 0)),
            )
        mask = np.zeros(size, dtype=bool)
        mask[slice(None) if decision.fails else allowed] = True
        return mask

    # The tabular agents' compiled loop takes the gate as a table, through these three.

    @property
    def is_tabulable(self) -> bool:
        """Whether each step's controller and old action follow from the observation alone."""
        # Only a first action, which `reset` asks for, shows whether a policy is recurrent.
        return self._observation is not None and not self.skip_trusted and self.router.is_a_table

    def trusted_action(self, observation: Any, mask: Mask | None) -> Any:
        """Return the old action for an `observation` and its `mask`, or None where the agent acts."""
        decision = self.router.decide(observation, mask)
        return None if decision.fails else decision.old_action

    def resume(self, observation: Any, steps: int) -> None:
        """Catch up after the env was moved `steps` steps, to `observation`, past this wrapper."""
        self._observation, self._decision = observation, None
        self.real_steps += steps
