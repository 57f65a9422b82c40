"""`gym-restructure diagnose`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_restructure.cli.arguments import (
    Algo,
    EnvAttrs,
    EnvKwargs,
    EnvOption,
    Frames,
    MoreKwargs,
    NoStatistics,
    StatisticsFile,
    loading_options,
    make_env_factory,
)
from gym_restructure.cli.output import JsonFlag, emit


def diagnose(
    env_before: Annotated[
        str, typer.Option(help="The env before the change: an id, or file.py:function that makes it.")
    ],
    env_before_kwargs: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="One of its arguments. Repeatable.")
    ] = None,
    env: EnvOption = None,
    env_kwargs: EnvKwargs = None,
    more_kwargs: MoreKwargs = None,
    env_attrs: EnvAttrs = None,
    policy: Annotated[
        str | None, typer.Option(help="What acts in --env: a saved file, a Zoo folder, or file.py:name.")
    ] = None,
    algo: Algo = None,
    statistics: StatisticsFile = None,
    no_statistics: NoStatistics = False,
    frame_stack: Frames = None,
    episodes: Annotated[
        list[Path] | None, typer.Option(help="A log of the changed env, with or without --env. Repeatable.")
    ] = None,
    budget: Annotated[int, typer.Option(help="The steps to take in --env.")] = 500,
    explore: Annotated[bool, typer.Option(help="Allow random changes to the policy's actions.")] = True,
    forbid: Annotated[str | None, typer.Option(help="file.py:function (obs, action) that forbids.")] = None,
    max_deviation: Annotated[float | None, typer.Option(help="How large those changes may be.")] = None,
    features: Annotated[str | None, typer.Option(help="file.py:function that names features.")] = None,
    max_seconds: Annotated[float, typer.Option(help="The CPU time after which a fit stops searching.")] = 120,
    seed: Annotated[int, typer.Option(help="Makes the result repeatable.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Say what changed between the env that a policy was trained in and the real one."""
    import gym_restructure as gr
    from gym_restructure.experiments.references import References

    if (env is None) != (policy is None) or not (env or episodes):
        raise ValueError("Give --env and --policy, or --episodes, or all three.")
    if env is None and (env_kwargs or more_kwargs or env_attrs):
        raise ValueError("--env-kwargs and --env-attr need --env. For the old env, use --env-before-kwargs.")
    references = References(Path())
    logged = [episode for path in episodes or () for episode in gr.read_episodes(path)]
    with ExitStack() as stack:
        live: list[Any] = []
        if env is not None and policy is not None:
            make_env = make_env_factory(env, env_kwargs, more_kwargs, env_attrs)
            options = loading_options(algo, statistics, no_statistics, frame_stack)
            live = [references.policy(policy, **options), stack.enter_context(make_env())]
        diagnosis = gr.diagnose(
            *live,
            env_before=stack.enter_context(make_env_factory(env_before, env_before_kwargs)()),
            budget=budget,
            episodes=logged,
            features=references.find(features) if features else None,
            explore=explore,
            forbid=references.function(forbid) if forbid else None,
            max_deviation=max_deviation,
            max_seconds=max_seconds,
            seed=seed,
        )
    emit(diagnosis.to_json(), str(diagnosis), as_json)
