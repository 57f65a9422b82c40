"""One interface to every form of policy: SB3's `predict` (recurrent and maskable too) or a plain callable."""

import inspect
import math
import reprlib
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from gym_restructure.core.isolation import isolated_copy
from gym_restructure.core.spaces import check_discrete_action, copied, unbatch
from gym_restructure.core.trained import LiveModel, TrainedPolicy

Mask = NDArray[np.bool_]

_SB3 = ("stable_baselines3.", "sb3_contrib.")
_STOCK = (*_SB3, "gym_restructure.tabular.", "gym_restructure.agents.", "gym_restructure.core.trained")
_FEW_NUMBERS = 32
_ARRAY_SPACES = (spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)


def _home(policy: Any) -> str:
    """The module that defines the policy's `predict`."""
    return str(getattr(getattr(policy, "predict", None), "__module__", None))


def is_stock(policy: Any) -> bool:
    """Whether `predict` is SB3's or a table's: it takes any observation, and its greedy action is steady."""
    return _home(policy).startswith(_STOCK)


def policy_name(policy: Any) -> str:
    return str(getattr(policy, "__name__", type(policy).__name__))


def detached(policy: Any) -> Any:
    """Return a policy that acts like this one, and can be asked anything without disturbing it.

    Stock policies and our own keep their state in `predict`'s `state`, so they are returned as they are,
    unless they hold another policy and offer `detached()`. A user's code is copied, closures and globals
    included. The result is None if that cannot be done, as for a controller that holds a lock or a socket.
    """
    if callable(getattr(policy, "detached", None)):
        return policy.detached()
    if _home(policy).startswith((*_SB3, "gym_restructure.")) or _is_sb3_model(policy):
        return policy
    try:
        return isolated_copy(policy, lambda part: is_stock(type(part)) or _is_sb3_model(part))
    except Exception:  # An object's own pickling can raise anything.
        return None


def _is_sb3_model(policy: Any) -> bool:
    return hasattr(type(policy), "get_vec_normalize_env")


def mask_reader(env: gym.Env[Any, Any]) -> Callable[[], Mask | None]:
    """Return a function that gives the env's legal actions now, or None if the env does not tell."""
    if env.has_wrapper_attr("action_masks"):
        masks = env.get_wrapper_attr("action_masks")
        return lambda: np.array(masks(), dtype=bool)
    return lambda: None


def on_raw_observations(policy: Any) -> Any:
    return LiveModel(policy) if _home(policy).startswith(_SB3) else policy


def check_spaces(policy: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
    """Refuse a policy made for other spaces. An observation's bounds may differ, as under VecNormalize."""
    if not _fits(getattr(policy, "observation_space", None), observation_space):
        own = on_raw_observations(policy).observation_space
        if not _fits(own, observation_space):
            hint = _frames_hint(own, observation_space) if hasattr(policy, "to_sb3") else ""
            raise ValueError(_mismatch("observation_space", own, observation_space) + hint)
    if not _fits(getattr(policy, "action_space", None), action_space, check_bounds=True):
        raise ValueError(_mismatch("action_space", policy.action_space, action_space))


def _mismatch(name: str, own: Space[Any], space: Space[Any]) -> str:
    return f"The policy's {name} is {_in_short(own)}, but the env's is {_in_short(space)}."


def _frames_hint(own: Space[Any], space: Space[Any]) -> str:
    if not (isinstance(own, spaces.Box) and isinstance(space, spaces.Box)) or own.low.size % space.low.size:
        return ""
    frames = own.low.size // space.low.size
    return f" If it reads stacked frames, pass frame_stack={frames} to load_policy." * (frames > 1)


def _fits(own: Any, space: Space[Any], check_bounds: bool = False) -> bool:
    if not isinstance(own, Space) or type(own) is Space or own == space:
        return True
    if isinstance(own, spaces.Box) and isinstance(space, spaces.Box):
        if check_bounds:
            return own.shape == space.shape and np.allclose([own.low, own.high], [space.low, space.high])
        # SB3 moves an image's channels to the front, and does so again in `predict`.
        return own.shape == space.shape or (len(own.shape) == 3 and sorted(own.shape) == sorted(space.shape))
    if isinstance(own, spaces.Dict) and isinstance(space, spaces.Dict):
        return own.keys() == space.keys() and all(_fits(own[name], space[name], check_bounds) for name in own)
    return False


def _in_short(space: Any) -> str:
    """A space on one line. Gymnasium prints every bound of a Box."""
    if isinstance(space, spaces.Box):
        low, high = (
            f"{least:g}" if least == most else f"{least:g}..{most:g}"
            for least, most in ((bound.min(), bound.max()) for bound in (space.low, space.high))
        )
        return f"Box({low}, {high}, {space.shape}, {space.dtype})"
    if isinstance(space, spaces.Dict):
        return "Dict(" + ", ".join(f"{name!r}: {_in_short(part)}" for name, part in space.items()) + ")"
    if isinstance(space, spaces.Tuple):
        return "Tuple(" + ", ".join(map(_in_short, space)) + ")"
    return textwrap.shorten(str(space), 80)


class Actor:
    """Plays a `policy` greedily: one episode by calling it, or many side by side with `act_batch`.

    The recurrent state lives here and the policy is only read, so many actors can share one policy.
    Each action is checked against the `action_space`.
    """

    def __init__(self, policy: Any, action_space: Space[Any]) -> None:
        self.policy = policy
        self.action_space = action_space
        self.has_predict = callable(getattr(policy, "predict", None))
        if not self.has_predict and not callable(policy):
            raise TypeError(
                f"{policy!r} is not a policy: expected SB3's predict method, or a callable obs -> action."
            )
        names = inspect.signature(policy.predict).parameters if self.has_predict else {}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
        self._unknown_keywords = [
            name for name in ("state", "episode_start", "deterministic") if not (takes_any or name in names)
        ]
        self.takes_masks = "action_masks" in names and getattr(policy, "takes_masks", True)
        self._predictor = on_raw_observations(policy)
        self._normalizes = self._predictor is policy and _is_sb3_model(policy)
        self._is_known = _home(policy).startswith((*_SB3, "gym_restructure."))
        self._is_network = self._is_known and isinstance(self._predictor, TrainedPolicy)
        self._vector_shape = action_space.shape if _is_short_vector(action_space) else None
        self.takes_batches = self._is_known and hasattr(policy, "observation_space")
        """Whether `act_batch` makes one call. A stranger's `predict` might misread a batch and not say so."""
        self.has_reset = _can_reset(policy)
        """Whether the policy keeps a state inside itself, which its own `reset()` clears."""
        self.deterministic = True
        self.state: Any = None
        self.is_recurrent = False
        """Whether the policy has shown a state of its own. If so, it must see every observation, in order."""

    def reset(self) -> None:
        """Begin an episode."""
        self.state = None
        if self.has_reset:
            self.policy.reset()

    def __call__(self, observation: Any, mask: Mask | None = None) -> Any:
        """Return the action for an `observation` and its `mask` of legal ones: an int if Discrete."""
        if not self._is_known:
            observation = copied(observation)
        if not self.has_predict:
            return self._checked(self.policy(observation))
        return self._checked(self.predict(observation, mask))

    def predict(self, observation: Any, mask: Mask | None = None) -> Any:
        """Return the policy's own answer, unchecked, to an `observation` and its `mask`, or a batch."""
        action, self.state = self._predict(observation, mask, self.state, np.array([self.state is None]))
        return action

    def act_batch(
        self,
        observations: Sequence[Any] | NDArray[Any],
        masks: Sequence[Mask | None] | NDArray[np.bool_] | None = None,
        states: Sequence[Any] | None = None,
    ) -> tuple[Any, list[Any]]:
        """Take one step of several episodes. The actor's own `state` is left as it is.

        A controller with a `reset()` of its own cannot serve two episodes at once, so where there are several
        each gets a fresh copy, carried in its state. A lone episode uses the controller itself.

        Args:
            observations: One for each episode. Arrays may come stacked.
            masks: Each episode's legal actions, or None.
            states: What the last call gave for each episode; None at an episode's start.

        Returns:
            The actions, and a list of the next states. Actions are stacked in an array if the space is a Box,
            Discrete, MultiDiscrete or MultiBinary, and are otherwise a list.
        """
        count = len(observations)
        states = [None] * count if states is None else states
        if len(states) != count or (masks is not None and len(masks) != count):
            raise ValueError(f"There are {count} observations: expected as many masks and states.")
        if self.takes_batches and count:
            return self._act_at_once(observations, masks, states)
        if self.has_reset and count > 1:
            states = [state if state is not None else self.own_state() for state in states]
            if any(state is None for state in states):
                raise ValueError(
                    f"The policy {policy_name(self.policy)} keeps a state and cannot be copied, "
                    "so it can play only one episode at a time."
                )
        rows = zip(observations, [None] * count if masks is None else masks, states, strict=True)
        steps = [self.act_from(state, observation, mask) for observation, mask, state in rows]
        return self._checked_batch([action for action, _ in steps], count), [state for _, state in steps]

    def act_from(self, state: Any, observation: Any, mask: Mask | None = None) -> tuple[Any, Any]:
        """Act on an `observation` and its `mask` in the episode of `state`. Also return the next state."""
        if self._is_network:  # Its `predict` is ours, so the call needs no adapting.
            action, state = self._predictor.predict(observation, state, None, self.deterministic, mask)
            self.is_recurrent |= state is not None
            return self._checked(action), state
        if isinstance(state, Actor):
            return state(observation, mask), state
        own, self.state = self.state, state
        try:
            return self(observation, mask), self.state
        finally:
            self.state = own

    def own_state(self) -> Actor | None:
        """A first state that holds a fresh copy of a controller, or None if it cannot be copied."""
        if (controller := detached(self.policy)) is None:
            return None
        actor = Actor(controller, self.action_space)
        actor.deterministic = self.deterministic
        actor.reset()
        return actor

    def _act_at_once(self, observations: Any, masks: Any, states: Sequence[Any]) -> tuple[Any, list[Any]]:
        count = len(observations)
        if not isinstance(observations, np.ndarray):
            observations = _stacked(self.policy.observation_space, observations)
        if not self.takes_masks or masks is None or masks[0] is None:
            masks = None
        starts = np.array([state is None for state in states], dtype=bool)
        # The `state` of our policies has one entry for each episode, or is None if they all are.
        joined = None if starts.all() else tuple([None if state is None else state[0] for state in states])
        masks = None if masks is None else np.asarray(masks)
        actions, joined = self._predict(observations, masks, joined, starts)
        if isinstance(self.action_space, spaces.Tuple | spaces.Dict):
            actions = unbatch(self.action_space, actions)
        states = [None] * count if joined is None else [None if each is None else (each,) for each in joined]
        return self._checked_batch(actions, count), states

    def _predict(self, observation: Any, mask: Any, state: Any, starts: NDArray[np.bool_]) -> tuple[Any, Any]:
        arguments = {"state": state, "episode_start": starts, "deterministic": self.deterministic}
        for name in self._unknown_keywords:
            del arguments[name]
        if self.takes_masks and mask is not None:
            arguments["action_masks"] = mask
        if self._normalizes and (statistics := self.policy.get_vec_normalize_env()) is not None:
            observation = statistics.normalize_obs(observation)
        answer = self._predictor.predict(observation, **arguments)
        if not isinstance(answer, (tuple, list)) or len(answer) != 2:
            raise ValueError(
                f"The predict method of the policy {policy_name(self.policy)} gave {_brief(answer)}: "
                "expected a pair (action, state), as SB3's gives."
            )
        self.is_recurrent |= answer[1] is not None
        return answer[0], answer[1]

    def _checked(self, action: Any) -> Any:
        is_vector = type(action) is np.ndarray and action.shape == self._vector_shape
        # For the few numbers of most actions, a loop is far quicker than NumPy's reduction.
        if is_vector and action.dtype.kind == "f" and math.isfinite(sum(action.tolist())):
            return action.astype(self.action_space.dtype)
        space = self.action_space
        if hasattr(action, "detach"):  # A torch tensor.
            action = action.detach().cpu().numpy()
            action = action.squeeze() if isinstance(space, spaces.Discrete) else action
        if isinstance(space, spaces.Discrete):
            try:
                return check_discrete_action(action, int(space.n), int(space.start))
            except ValueError:
                raise self._misfit(action) from None
        if isinstance(space, _ARRAY_SPACES):
            try:
                array = np.asarray(action).reshape(space.shape)
                if np.isfinite(array).all():
                    return array.astype(space.dtype)
            except RuntimeError, TypeError, ValueError:
                pass
            raise self._misfit(action)
        return action

    def _checked_batch(self, actions: Any, count: int) -> Any:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            array: NDArray[Any] = np.asarray(actions, dtype=np.int64).reshape(count)
            fits = (array >= space.start) & (array < space.start + space.n)
        elif isinstance(space, _ARRAY_SPACES):
            array = np.asarray(actions, dtype=space.dtype).reshape(count, *space.shape)
            fits = np.isfinite(array)
        else:
            return list(actions)
        if not fits.all():
            raise self._misfit(array[np.nonzero(~fits)[0][0]])
        return array

    def _misfit(self, action: Any) -> ValueError:
        return ValueError(
            f"Invalid action {_brief(action)} from the policy {policy_name(self.policy)}: "
            f"it does not fit {_in_short(self.action_space)}."
        )


def _is_short_vector(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.shape[0] <= _FEW_NUMBERS


def _brief(value: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxother = 80
    return " ".join(shortener.repr(value).split())


def _can_reset(policy: Any) -> bool:
    try:
        inspect.signature(policy.reset).bind()
    except AttributeError, TypeError, ValueError:
        return False
    return True


def _stacked(space: Space[Any], observations: Sequence[Any]) -> Any:
    # The shapes are the observations' own: an SB3 model's space may be transposed, or hold several frames.
    if isinstance(space, spaces.Dict):
        return {name: _stacked(space[name], [each[name] for each in observations]) for name in space}
    if isinstance(space, (*_ARRAY_SPACES, spaces.Discrete)):
        return np.asarray(observations)
    empty: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, empty)
