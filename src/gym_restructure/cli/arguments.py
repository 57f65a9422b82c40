"""The options by which commands name an env and a policy."""

import ast
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

_JSON_WORDS = {"true": True, "false": False, "null": None}

EnvOption = Annotated[
    str | None, typer.Option(help="The changed env: an id, or file.py:function that makes it.")
]
EnvKwargs = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE...", help="The env's arguments, or one JSON object.")
]
MoreKwargs = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]
EnvAttrs = Annotated[
    list[str] | None,
    typer.Option(
        "--env-attr", metavar="NAME=VALUE", help="An attribute to set once the env is made. Repeatable."
    ),
]
Algo = Annotated[
    str | None, typer.Option(help="For an SB3 file with your own classes: ppo, sac, ... This runs its code.")
]
StatisticsFile = Annotated[Path | None, typer.Option(help="VecNormalize's file, if not beside the model.")]
NoStatistics = Annotated[bool, typer.Option("--no-statistics", help="The model read raw observations.")]
Frames = Annotated[int | None, typer.Option(help="VecFrameStack's frames, if no config tells.")]


def loading_options(
    algo: str | None, statistics: Path | None, no_statistics: bool, frame_stack: int | None
) -> dict[str, Any]:
    """The arguments of `load_policy`, given the options above."""
    if no_statistics and statistics is not None:
        raise ValueError("Give either --statistics or --no-statistics, not both.")
    return {"algo": algo, "statistics": False if no_statistics else statistics, "frame_stack": frame_stack}


def make_env_factory(
    reference: str,
    kwargs: list[str] | None = None,
    more: list[str] | None = None,
    attributes: list[str] | None = None,
) -> Callable[[], Any]:
    """Return what makes the env of an id or a `file.py:function`, given the options above."""
    import gymnasium as gym

    from gym_restructure.experiments.references import References

    if more and not kwargs:
        raise ValueError(f"Unexpected argument {more[0]!r}: the env's arguments follow --env-kwargs.")
    keywords = _keywords([*(kwargs or ()), *(more or ())], "--env-kwargs")
    values = _keywords(attributes or [], "--env-attr")
    make = References(Path()).function(reference) if ".py:" in reference else partial(gym.make, reference)

    def make_env() -> Any:
        env = make(**keywords)
        if not hasattr(env, "observation_space"):
            raise TypeError(f"{reference} gave a {type(env).__name__}: expected a Gymnasium env.")
        for name, value in values.items():
            if not (isinstance(env, gym.Env) and env.set_wrapper_attr(name, value, force=False)):
                raise ValueError(f"--env-attr {name}: the env has no such attribute.")
        return env

    return make_env


def _keywords(entries: list[str], option: str) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for entry in entries:
        name, equals, text = entry.partition("=")
        if entry.lstrip().startswith("{"):
            try:
                keywords |= json.loads(entry)
            except json.JSONDecodeError as error:
                raise ValueError(f"{option} {entry} is not valid JSON: {error}.") from error
        elif equals and name.strip().isidentifier():
            keywords[name.strip()] = _value(text.strip())
        else:
            raise ValueError(f"{option} {entry!r} is not allowed: expected NAME=VALUE, or a JSON object.")
    return keywords


def _value(text: str) -> Any:
    """Read a Python literal or a JSON word. Anything else is text."""
    try:
        return _JSON_WORDS[text] if text in _JSON_WORDS else ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text
