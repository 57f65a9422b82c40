"""`repair`: runs a `RepairSession` in an env."""

from contextlib import suppress
from typing import Any, Unpack

from gym_restructure.core.checking import Spaces, checked_episodes
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import check_spaces
from gym_restructure.descriptions import Description, offered_description
from gym_restructure.io.archive import PathLike
from gym_restructure.repairing import constants
from gym_restructure.repairing.driving import Progress, SpacesChangedError, drive
from gym_restructure.repairing.result import RepairResult
from gym_restructure.repairing.session import RepairSession
from gym_restructure.repairing.settings import Options, check_options
from gym_restructure.repairing.vector import drive_in_parallel
from gym_restructure.repairing.vector_envs import as_vector_env


def repair(
    old_policy: Any,
    env: Any = None,
    budget: int = 20_000,
    *,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> RepairResult:
    """Find the smallest fix that makes a policy work in a changed env, and verify it there.

    The env is a black box that is only reset and stepped. Any exception on the way, Ctrl-C included, reaches
    the caller with the work so far as its attributes `result` and `session`.

    Args:
        old_policy: Anything with SB3's `predict`, or a callable `obs -> action`. It is never changed.
        env: The changed env, or a vector of them, Gymnasium's or SB3's. Its episodes must end. With None,
            the fix rests on `episodes` alone, and is unverified.
        budget: The most real steps to take. Fewer are taken once the evidence suffices.
        checkpoint: A file in which to keep the session up to date, for `gr.load` and `resume`. One that holds
            an unfinished session is refused.
        progress: Called after each episode with the steps so far and what is being done.
        **options: Any of those below.

    Keyword Args:
        success: Judges a finished `Episode`. By default `info["is_success"]` or `info["success"]` does. With
            none of these, the mean return is raised.
        level: The success rate to reach: 0.9 by default.
        target: The mean return to reach, in place of a success rate. With no test of success, the default is
            the old policy's return in `env_before` less a tenth, else the spec's `reward_threshold`.
        worst_return: The least that an episode can return. With it, a verdict on the return assumes nothing.
        keep_starts: Whether to refuse a fix that is shown to fail from starts where the old policy succeeds.
            True by default. With False only the success rates count, as suits traffic.
        features: What rules may speak of: a callable `obs -> {name: value}`, or a relational `Description`.
            By default the env's own description, else each component of the observation.
        env_before: The env that the policy was trained in. The change is diagnosed, and fixes are sought in a
            twin, whose steps are free.
        free_budget: About how many steps to take in the twin, besides the diagnosis's. By default 1,100,000,
            or as many as take a few minutes if the simulator is slow.
        jobs: How many processes play the twin: by default one a core. The result is the same for any number.
        scheduler: The address of a Dask scheduler, to play the twin on its workers.
        episodes: Logs of the changed env, as `read_episodes` gives. They guide, but verify nothing.
        forbid: A callable `(obs, action) -> bool` for actions that must never be taken.
        max_deviation: How far a continuous action may ever lie from the old policy's.
        max_failures: Stop at this many failed episodes.
        max_resets: Stop at this many resets.
        time_limit: Stop after this many seconds.
        seed: Makes the result repeatable.

    Example:
        >>> import gymnasium as gym
        >>> lake = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False)
        >>> repair(lambda obs: 2, lake, seed=0).policy.predict(0)[0]  # Down, and round the hole.
        1
    """
    check_options(options)
    episodes = options["episodes"] = checked_episodes(options.get("episodes", ()))
    env_before = options.get("env_before")

    def new_session(
        spaces: Spaces, spec: Any = None, description: Description | None = None
    ) -> RepairSession:
        own: Options = {"features": description} if options.get("features") is None else {}
        return RepairSession(
            old_policy,
            *spaces,
            0 if env is None else budget,
            reward_threshold=spec and spec.reward_threshold,
            max_episode_steps=spec and spec.max_episode_steps,
            **(options | own),
        )

    if env is None:
        source = old_policy if env_before is None else env_before
        if not episodes or not hasattr(source, "observation_space"):
            raise ValueError(
                "Without an env, pass episodes=, and env_before= or a policy that knows its spaces. "
                "Or give the spaces to RepairSession, with budget=0."
            )
        session = new_session((source.observation_space, source.action_space))
        session.ask()
        return session.result()
    if (vector := as_vector_env(env, old_policy)) is not None:
        session = new_session(vector.spaces, vector.spec, vector.description)
        return _run(session, vector, checkpoint, progress)
    runner = Runner(env)

    def open_session() -> RepairSession:
        spaces = env.observation_space, env.action_space
        return new_session(spaces, env.spec or env.unwrapped.spec, offered_description(env))

    # An env that was configured after it was made may take its true spaces only at its next reset.
    try:
        for each in (old_policy, env_before):
            check_spaces(each, env.observation_space, env.action_space)
        checked_episodes(episodes[:1], (env.observation_space, env.action_space))
    except ValueError:
        runner.start()
    session = open_session()
    try:
        return _run(session, runner, checkpoint, progress)
    except SpacesChangedError:
        return _run(open_session(), runner, checkpoint, progress)


def resume(
    session: RepairSession, env: Any, *, checkpoint: PathLike | None = None, progress: Progress | None = None
) -> RepairResult:
    """Run a session in an env to its end, as `repair` does.

    Args:
        session: A new one, one from `gr.load`, or the `session` of an exception that `repair` raised.
        env: The changed env, or a vector of them.
        checkpoint: A file in which to keep the session up to date.
        progress: Called after each episode with the steps so far and what is being done.

    Example:
        >>> import gymnasium as gym
        >>> lake = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False)
        >>> session = RepairSession(lambda obs: 2, lake.observation_space, lake.action_space, target=0.9)
        >>> resume(session, lake).status
        'repaired'
    """
    if not isinstance(session, RepairSession):
        raise TypeError(f"session={session!r} is not allowed: expected a RepairSession, as gr.load gives.")
    vector = as_vector_env(env, session._setup.old_policy)
    return _run(session, Runner(env) if vector is None else vector, checkpoint, progress)


def _run(
    session: RepairSession, env: Any, checkpoint: PathLike | None, progress: Progress | None
) -> RepairResult:
    log = session._dispatcher.log
    if checkpoint is not None:
        session.save(checkpoint, keep_saving=True)
    run = drive if isinstance(env, Runner) else drive_in_parallel
    try:
        run(session, env, progress or (lambda steps, purpose: None))
        if checkpoint is not None:
            session.save(checkpoint)
    except BaseException as error:
        if session.steps:
            _attach(session, error)
        raise
    if not log.judged and log.steps >= log.budget > 0 and log.longest >= constants.ENDLESS_STEPS:
        raise ValueError(
            f"No episode ended within the budget of {log.budget:,} steps: give the env a time limit, "
            "with gym.make(..., max_episode_steps=...), or raise the budget."
        )
    return session.result()


def _attach(session: RepairSession, error: BaseException) -> None:
    vars(error)["session"] = session
    with suppress(Exception):  # What raised `error` may raise again here, and must not hide it.
        vars(error)["result"] = session.result()
    error.add_note("The repair so far is this exception's .result, and .session can be resumed.")
