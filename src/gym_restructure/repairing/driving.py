"""Running a session's requests in one env."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from gym_restructure.core.episodes import Runner

if TYPE_CHECKING:
    from gym_restructure.repairing.session import RepairSession

Progress = Callable[[int, str], None]


class SpacesChangedError(ValueError):
    """The env took other spaces at its first reset."""


def drive(session: "RepairSession", runner: Runner, progress: Progress = lambda steps, purpose: None) -> None:
    env = runner.env
    spaces = env.observation_space, env.action_space
    if runner.resets:
        session.lose(0, runner.resets)
    while (request := session.ask()) is not None:
        steps, runner.budget = runner.steps, runner.steps + request.max_steps
        try:
            observation = runner.start(request.seed)
            if not session.steps and spaces != (env.observation_space, env.action_space):
                raise SpacesChangedError("The env's spaces change when it is reset.")
            episode = runner.play(
                request.policy,
                request.seed,
                observation=observation,
                after_step=lambda episode: request.may_stop(episode) or session.is_out_of_time,
            )
        except BaseException:
            session.lose(runner.steps - steps)
            raise
        session.tell(episode)
        progress(session.steps, request.purpose)
