"""What a proposer may say. It is a generator, and never steps the real env itself."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gym_restructure.core.policies import Mask
from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial

Choose = Callable[[Any, Any, Mask | None], Any]
"""Picks an action, given the observation, the action that the fix would take, and the mask."""


@dataclass(eq=False)
class Play:
    """Asks for an episode. Yield a list of these, and get back their trials.

    Attributes:
        purpose: Why, in words for the user.
        fix: What to put around the old policy.
        explore: Has the last word on each action.
        seed: The start to replay. None draws a fresh one.
        max_steps: Where to cut the episode short.
        stops_in_loops: Give the episode up once it goes round in a circle that it cannot leave.
        learns_online: Count each step in the graph at once, for `explore` to plan with.
        on_trial: Is told the trial, even if the session ends with it.
    """

    purpose: str
    fix: Fix = NO_FIX
    explore: Choose | None = None
    seed: int | None = None
    max_steps: int | None = None
    stops_in_loops: bool = False
    learns_online: bool = False
    on_trial: Callable[[Trial], None] | None = None


class Proposal(NamedTuple):
    """Puts a fix forward. It is played until it falls short, and its `Candidate` comes back.

    Attributes:
        predicted: The mean score that a model or short episodes promise. It is never evidence.
        supersedes: It rests on all that the proposer's last fix did and more, so is presumed no worse.
        unfixed: What the same model predicts of the old policy, in case that has not been played yet.
        spread: The standard deviation of its scores in that model, or of the old policy's if larger.
        is_trusted: Whether that model fits the real steps, as a twin may.
    """

    fix: Fix
    predicted: float | None = None
    supersedes: bool = False
    unfixed: float | None = None
    spread: float = 0.0
    is_trusted: bool = False


class Quote(NamedTuple):
    """Says how many steps it needs before it can propose anything. Cheaper proposers go first.

    From now on each of its steps counts as `price` in its bid.
    """

    steps: float
    price: float = 1.0


class Idle:
    """Says that it does not suit the env as it looks so far. It is asked again later."""


def blind_quote(log: Log) -> Quote:
    """For a search with no model, which is the slower the more numbers an observation and an action hold."""
    numbers = len(log.components.names) + log.actions.width
    price = min(max(numbers / constants.FEW_COMPONENTS, 1), constants.HIGHEST_PRICE)
    return Quote(constants.BLIND_EPISODES * log.usual_length, price)


type Task[Result] = Generator[Any, Any, Result]
type Proposer = Task[None]


def play(request: Play) -> Task[Trial]:
    """Ask for one episode: `trial = yield from play(...)`."""
    (trial,) = yield [request]
    assert isinstance(trial, Trial)
    return trial


def idle_until(condition: Callable[[], bool]) -> Task[None]:
    while not condition():
        yield Idle()


def idle_until_steps(log: Log, steps: float) -> Task[None]:
    yield from idle_until(lambda: log.steps > steps)
