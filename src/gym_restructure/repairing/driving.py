"""Running a session's requests in one env."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from gym_restructure.core.checking import checked_episode
from gym_restructure.core.episodes import Runner
from gym_restructure.repairing.settings import check_spaces_of

if TYPE_CHECKING:
    from gym_restructure.repairing.session import RepairSession

Progress = Callable[[int, str], None]


class SpacesChangedError(ValueError):
    """The env took other spaces at its first reset."""


def drive(session: RepairSession, runner: Runner, progress: Progress = lambda steps, purpose: None) -> None:
    dispatcher, env, is_first = session._dispatcher, runner.env, True
    log, spaces = dispatcher.log, dispatcher.setup.spaces
    if runner.resets:
        dispatcher.lose(0, runner.resets)
    while (request := session.ask()) is not None:
        steps, runner.budget = runner.steps, runner.steps + request.max_steps
        try:
            observation = runner.start(request.seed)
            if is_first and spaces != (env.observation_space, env.action_space):
                _refuse_other_spaces(session, runner)
            episode = runner.play(
                request.policy,
                request.seed,
                observation=observation,
                after_step=lambda episode: request.may_stop(episode) or log.is_out_of_time,
            )
            dispatcher.tell(checked_episode(episode, spaces, name="The env's episode"), request)
        except BaseException:
            if request in dispatcher.open:
                dispatcher.lose(runner.steps - steps, resets=1)
            raise
        is_first = False
        session._refresh_checkpoint()
        progress(session.steps, request.purpose)


def _refuse_other_spaces(session: RepairSession, runner: Runner) -> None:
    try:
        check_spaces_of(
            "The session", session._setup.describer, runner.env.observation_space, runner.env.action_space
        )
    except ValueError as error:
        raise (ValueError if session.steps else SpacesChangedError)(str(error)) from None
