"""`gym-restructure repair`."""

import ast
import itertools
import json
import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_restructure.cli.output import JsonFlag, emit
from gym_restructure.experiments.progress import progress

_JSON_WORDS = {"true": True, "false": False, "null": None}


def repair(
    env: Annotated[str, typer.Option(help="The changed env: an id, or file.py:function that makes it.")],
    policy: Annotated[str, typer.Option(help="The old policy: a saved file, or file.py:name.")],
    env_kwargs: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE...", help="The env's arguments, or one JSON object."),
    ] = None,
    more_kwargs: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    algo: Annotated[
        str | None, typer.Option(help="For an SB3 file: ppo, dqn, sac, ... Opening one runs the code in it.")
    ] = None,
    budget: Annotated[int, typer.Option(help="The most env steps to take.")] = 20_000,
    success: Annotated[str | None, typer.Option(help="file.py:function that judges an episode.")] = None,
    min_return: Annotated[float | None, typer.Option(help="Instead: the least return of a success.")] = None,
    features: Annotated[str | None, typer.Option(help="file.py:function that names features.")] = None,
    seed: Annotated[int, typer.Option(help="Makes the result repeatable.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(help="Where to save the repair.  [default: repair.zip, or repair-2.zip, ...]"),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder in which to write report.html.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find where a policy fails in a changed env, and patch it with a few rules."""
    from gym_restructure import repairing
    from gym_restructure.core.episodes import Runner
    from gym_restructure.experiments.comparison_file import earns
    from gym_restructure.experiments.own_scenario import make_by_id
    from gym_restructure.experiments.references import References
    from gym_restructure.io.archive import check_writable

    if more_kwargs and not env_kwargs:
        raise ValueError(f"Unexpected argument {more_kwargs[0]!r}: the env's arguments follow --env-kwargs.")
    if success and min_return is not None:
        raise ValueError("Give either --success or --min-return, not both.")
    if min_return is not None and math.isnan(min_return):
        raise ValueError("--min-return nan is not allowed: expected a number.")
    references = References(Path())
    kwargs = _keywords([*(env_kwargs or ()), *(more_kwargs or ())])
    target = _target(out, policy)
    if report is not None:
        check_writable(report / "report.html")
    judge = references.function(success) if success else None
    make = references.function(env) if ".py:" in env else partial(make_by_id, env)
    old_policy = references.policy(policy, algo)
    with Runner(make(**kwargs)).env as changed, progress("Repairing", total=budget) as update:
        result = repairing.repair(
            old_policy,
            changed,
            budget,
            success=judge if min_return is None else partial(earns, min_return=min_return),
            features=references.find(features) if features else None,
            seed=seed,
            progress=update,
        )
    files: dict[str, Path] = {}
    # The result is given first, so that it is printed even if a file cannot be written.
    try:
        if result.policy.patch or out:
            result.policy.save(target)
            files["saved"] = target
        if report is not None:
            from gym_restructure.experiments import report_repair

            with make(**kwargs) as filmed:
                files["report"] = report_repair(result, filmed, report)
    finally:
        lines = [str(result), *(f"{name.capitalize()}: {path}" for name, path in files.items())]
        emit({**result.to_json(), **files}, "\n".join(lines), as_json)


def _target(out: Path | None, policy: str) -> Path:
    """Where to save the repair. It may replace an earlier repair, and no other file."""
    from gym_restructure.io.archive import check_writable, open_archive

    numbered = (Path(f"repair-{number}.zip" if number > 1 else "repair.zip") for number in itertools.count(1))
    target = check_writable(out or next(path for path in numbered if not path.exists()))
    if target.resolve() in (Path(policy).resolve(), Path(f"{policy}.zip").resolve()):
        raise ValueError(f"--out {out} is the old policy's own file, which the repair needs: choose another.")
    try:
        if target.exists() and target.stat().st_size:
            with open_archive(target, "PatchedPolicy"):
                pass
    except ValueError as error:
        raise FileExistsError(f"--out {target} exists and is not a repair: choose another name.") from error
    return target


def _keywords(entries: list[str]) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for entry in entries:
        name, equals, text = entry.partition("=")
        if entry.lstrip().startswith("{"):
            try:
                keywords |= json.loads(entry)
            except json.JSONDecodeError as error:
                raise ValueError(f"--env-kwargs {entry} is not valid JSON: {error}.") from error
        elif equals and name.strip().isidentifier():
            keywords[name.strip()] = _value(text.strip())
        else:
            raise ValueError(f"--env-kwargs {entry!r} is not allowed: expected NAME=VALUE, or a JSON object.")
    return keywords


def _value(text: str) -> Any:
    """Read a Python literal or a JSON word. Anything else is text."""
    try:
        return _JSON_WORDS[text] if text in _JSON_WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
