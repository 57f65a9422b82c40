"""Pictures that the env draws: how failures end, and one start before and after."""

import io
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import Success
from gym_restructure.core.spaces import key_function
from gym_restructure.reports.failure_map import Judged
from gym_restructure.reports.figures import new_figure

MOST_FRAMES = 80
MOST_ENDINGS = 4
_FRAME_SIZE = (360, 300)
_CAPTION_HEIGHT = 28
_PAUSE_MS = 1_500


class Film(NamedTuple):
    """Frames of an episode, by step, and the keys of its first and last observations."""

    frames: dict[int, Image.Image]
    succeeded: bool
    first: Hashable
    last: Hashable


class _Replay:
    """Takes the given actions again, and draws every `stride`th state."""

    def __init__(self, env: gym.Env[Any, Any], actions: Sequence[Any], stride: int) -> None:
        self._env, self._actions, self._stride = env, actions, stride
        self.reset()

    def reset(self) -> None:
        self.frames: dict[int, Image.Image] = {}
        self._step = 0

    def __call__(self, observation: Any, mask: Any) -> Any:
        if self._step % self._stride == 0:
            self.draw()
        self._step += 1
        return self._actions[self._step - 1]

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
    mode, inner.render_mode = inner.render_mode, "rgb_array"
    try:
        yield
    finally:
        inner.render_mode = mode


def film(runner: Runner, success: Success, start: int | None, actions: Sequence[Any], stride: int) -> Film:
    replay = _Replay(runner.env, actions, stride)
    episode = runner.play(replay, start, max_steps=len(actions))
    replay.draw()
    key = key_function(runner.env.observation_space)
    return Film(replay.frames, success(episode), key(episode.observations[0]), key(episode.observations[-1]))


def endings(runner: Runner, success: Success, episodes: Judged) -> Figure | None:
    """Draw the states in which the most failures end."""
    key = key_function(runner.env.observation_space)
    groups: dict[Hashable, list[Episode]] = defaultdict(list)
    for episode, succeeded in episodes:
        if not succeeded and len(episode):
            groups[key(episode.observations[-1])].append(episode)
    failures = sum(map(len, groups.values()))
    shots = []
    for ending, group in sorted(groups.items(), key=lambda item: -len(item[1]))[:MOST_ENDINGS]:
        taken = film(runner, success, group[0].seed, group[0].actions, len(group[0]))
        # An env that does not replay would show some other ending.
        if taken.last == ending:
            shots.append((taken.frames[max(taken.frames)], len(group)))
    if not shots:
        return None
    width, height = shots[0][0].size
    size = (2.2 * len(shots) + 0.4, 2.2 * height / width + 0.5)
    figure, row = new_figure(1, len(shots), figsize=size, squeeze=False)
    for axes, (frame, count) in zip(row[0], shots, strict=True):
        axes.imshow(frame)
        axes.set_title(f"{count} of {failures} failures", fontsize="medium")
        axes.set_axis_off()
    return figure


def before_and_after(
    runner: Runner, success: Success, start: int | None, before: Sequence[Any], after: Sequence[Any]
) -> bytes | None:
    """A GIF of two lists of actions from one start, unless they do not fail and succeed as they did."""
    stride = -(-max(len(before), len(after)) // MOST_FRAMES)
    films = {"Before": film(runner, success, start, before, stride)}
    films["After"] = film(runner, success, start, after, stride)
    old, new = films.values()
    if old.succeeded or not new.succeeded or old.first != new.first:
        return None
    width, height = old.frames[0].size
    width = max(width, 220) + 10
    font = ImageFont.load_default(16)
    pictures = []
    for step in sorted({step for each in films.values() for step in each.frames}):
        picture = Image.new("RGB", (2 * width, height + _CAPTION_HEIGHT), "white")
        for column, (label, each) in enumerate(films.items()):
            shown = max(drawn for drawn in each.frames if drawn <= step)
            ending = (", succeeds" if each.succeeded else ", fails") if shown == max(each.frames) else ""
            picture.paste(each.frames[shown], (column * width, _CAPTION_HEIGHT))
            ImageDraw.Draw(picture).text(
                (column * width + 4, 4), f"{label}: step {shown}{ending}", "black", font
            )
        pictures.append(picture.quantize(64))
    frame_ms = int(np.clip(1000 * stride / (runner.env.metadata.get("render_fps") or 10), 50, 500))
    gif = io.BytesIO()
    durations = [frame_ms] * (len(pictures) - 1) + [_PAUSE_MS]
    pictures[0].save(gif, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
    return gif.getvalue()
