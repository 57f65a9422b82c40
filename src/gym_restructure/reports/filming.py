"""Pictures that the env draws: how failures end, and one start before and after."""

import io
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from gym_restructure.core.episodes import Episode, Player, Runner
from gym_restructure.core.objectives import Success
from gym_restructure.core.spaces import key_function
from gym_restructure.reports.failure_map import Judged
from gym_restructure.reports.figures import as_text, new_figure
from gym_restructure.reports.opengl import working_backend

MOST_FRAMES = 80
MOST_ENDINGS = 4
_FRAME_SIZE = (360, 300)
_CAPTION_HEIGHT = 28
_PAUSE_MS = 1_500


class Film(NamedTuple):
    """An episode, and frames of it by step."""

    episode: Episode
    frames: dict[int, Image.Image]


class RecordedActions:
    """Takes the given actions again."""

    def __init__(self, actions: Sequence[Any]) -> None:
        self._actions = actions

    def reset(self) -> None:
        self._left = iter(self._actions)

    def __call__(self, observation: Any, mask: Any) -> Any:
        return next(self._left)


class _Filmed:
    """Draws every `stride`th state that a player meets."""

    def __init__(self, env: gym.Env[Any, Any], player: Player, stride: int) -> None:
        self._env, self._player, self._stride = env, player, stride
        self.frames: dict[int, Image.Image] = {}
        self._step = 0

    def reset(self) -> None:
        self._player.reset()

    def __call__(self, observation: Any, mask: Any) -> Any:
        # An episode may run far longer than the one that the stride was chosen for.
        if self._step % self._stride == 0 and len(self.frames) < 2 * MOST_FRAMES:
            self.draw()
        self._step += 1
        return self._player(observation, mask)

    def draw(self) -> None:
        frame = Image.fromarray(np.asarray(self._env.unwrapped.render())).convert("RGB")
        frame.thumbnail(_FRAME_SIZE)
        self.frames[self._step] = frame


@contextmanager
def drawing(env: gym.Env[Any, Any]) -> Iterator[None]:
    """Have `env` draw frames. A new env made from its spec would lack any change made while it ran."""
    inner = env.unwrapped
    if "rgb_array" not in inner.metadata.get("render_modes", ()):
        raise NotImplementedError("the env has no rgb_array render mode.")
    with _mujoco_drawing(inner.mujoco_renderer) if hasattr(inner, "mujoco_renderer") else nullcontext():
        mode, inner.render_mode = inner.render_mode, "rgb_array"
        try:
            yield
        finally:
            inner.render_mode = mode


@contextmanager
def _mujoco_drawing(renderer: Any) -> Iterator[None]:
    """Gymnasium's free camera stands still while the robot runs off, so use the model's tracking one."""
    camera = renderer.camera_id
    with working_backend():
        if camera == -1:
            with suppress(KeyError):
                renderer.camera_id = renderer.model.camera("track").id
        try:
            yield
        finally:
            renderer.camera_id = camera


def film(
    runner: Runner, start: int | None, player: Player, stride: int, max_steps: int | None = None
) -> Film:
    filmed = _Filmed(runner.env, player, stride)
    if max_steps == 0:
        episode = Episode([runner.start(start)])
    else:
        episode = runner.play(filmed, start, max_steps=max_steps)
    filmed.draw()
    return Film(episode, filmed.frames)


def stills(shots: Sequence[tuple[Image.Image, str]]) -> Figure | None:
    """Frames in a row, each under its title."""
    if not shots:
        return None
    width, height = shots[0][0].size
    size = (2.2 * len(shots) + 0.4, 2.2 * height / width + 0.6)
    figure, row = new_figure(1, len(shots), figsize=size, squeeze=False)
    for axes, (frame, title) in zip(row[0], shots, strict=True):
        axes.imshow(frame)
        axes.set_title("\n".join(map(as_text, title.splitlines())), fontsize="medium")
        axes.set_axis_off()
    return figure


def endings(runner: Runner, episodes: Judged) -> Figure | None:
    """Draw the states in which the most failures end."""
    key = key_function(runner.env.observation_space)
    groups: dict[Hashable, list[Episode]] = defaultdict(list)
    for episode, succeeded in episodes:
        if not succeeded and len(episode):
            groups[key(episode.observations[-1])].append(episode)
    failures = sum(map(len, groups.values()))
    shots = []
    for ending, group in sorted(groups.items(), key=lambda item: -len(item[1]))[:MOST_ENDINGS]:
        taken = film(runner, group[0].seed, RecordedActions(group[0].actions), len(group[0]), len(group[0]))
        # An env that does not replay would show some other ending.
        if key(taken.episode.observations[-1]) == ending:
            shots.append((taken.frames[max(taken.frames)], f"{len(group)} of {failures} failures"))
    return stills(shots)


def before_and_after(
    runner: Runner, success: Success, start: int | None, before: Sequence[Any], after: Sequence[Any]
) -> bytes | None:
    """A GIF of two lists of actions from one start, unless they do not fail and succeed as they did."""
    stride = -(-max(len(before), len(after)) // MOST_FRAMES)
    old, new = (
        film(runner, start, RecordedActions(actions), stride, len(actions)) for actions in (before, after)
    )
    key = key_function(runner.env.observation_space)
    is_one_start = key(old.episode.observations[0]) == key(new.episode.observations[0])
    if success(old.episode) or not success(new.episode) or not is_one_start:
        return None
    return side_by_side(runner.env, old, new, lambda episode: "succeeds" if success(episode) else "fails")


def side_by_side(env: gym.Env[Any, Any], old: Film, new: Film, ending: Callable[[Episode], str]) -> bytes:
    """A GIF of two films. `ending` says how an episode went."""
    films = {"Before": old, "After": new}
    width, height = old.frames[0].size
    width = max(width, 250) + 10
    font = ImageFont.load_default(16)
    pictures, steps = [], sorted({*old.frames, *new.frames})
    for step in steps:
        picture = Image.new("RGB", (2 * width, height + _CAPTION_HEIGHT), "white")
        for column, (label, each) in enumerate(films.items()):
            shown = max(drawn for drawn in each.frames if drawn <= step)
            end = f", {ending(each.episode)}" if shown == max(each.frames) else ""
            picture.paste(each.frames[shown], (column * width, _CAPTION_HEIGHT))
            ImageDraw.Draw(picture).text(
                (column * width + 4, 4), f"{label}: step {shown}{end}", "black", font
            )
        pictures.append(picture.quantize(64))
    stride = steps[-1] / max(len(steps) - 1, 1)
    frame_ms = int(np.clip(1000 * stride / (env.metadata.get("render_fps") or 10), 50, 500))
    gif = io.BytesIO()
    durations = [frame_ms] * (len(pictures) - 1) + [_PAUSE_MS]
    pictures[0].save(gif, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
    return gif.getvalue()
