"""`gym-restructure repair`."""

import itertools
import math
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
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
from gym_restructure.experiments.progress import progress


def repair(
    policy: Annotated[str, typer.Option(help="The old policy: a file, a Zoo folder, or file.py:name.")],
    env: EnvOption = None,
    env_kwargs: EnvKwargs = None,
    more_kwargs: MoreKwargs = None,
    env_attrs: EnvAttrs = None,
    env_before: Annotated[
        str | None, typer.Option(help="The env before the change, to build a twin from.")
    ] = None,
    env_before_kwargs: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="One of its arguments. Repeatable.")
    ] = None,
    episodes: Annotated[list[Path] | None, typer.Option(help="A log of the changed env. Repeatable.")] = None,
    fix: Annotated[Path | None, typer.Option(help="An earlier repair of the policy, to build on.")] = None,
    algo: Algo = None,
    statistics: StatisticsFile = None,
    no_statistics: NoStatistics = False,
    frame_stack: Frames = None,
    budget: Annotated[int | None, typer.Option(help="The most env steps to take.  [default: 20000]")] = None,
    success: Annotated[str | None, typer.Option(help="file.py:function that judges an episode.")] = None,
    min_return: Annotated[float | None, typer.Option(help="Instead: the least return of a success.")] = None,
    level: Annotated[float | None, typer.Option(help="The success rate to reach.  [default: 0.9]")] = None,
    target: Annotated[float | None, typer.Option(help="Instead: the mean return to reach.")] = None,
    worst_return: Annotated[float | None, typer.Option(help="The least that an episode can return.")] = None,
    features: Annotated[str | None, typer.Option(help="file.py:function that names features.")] = None,
    keep_starts: Annotated[bool | None, typer.Option(help="Refuse a fix that loses working starts.")] = None,
    forbid: Annotated[str | None, typer.Option(help="file.py:function (obs, action) that forbids.")] = None,
    max_deviation: Annotated[float | None, typer.Option(help="How far to stray from the old action.")] = None,
    max_failures: Annotated[int | None, typer.Option(help="Stop at this many failed episodes.")] = None,
    max_resets: Annotated[int | None, typer.Option(help="Stop at this many resets.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Stop after this many seconds.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the result repeatable.  [default: 0]")] = None,
    resume: Annotated[
        Path | None, typer.Option(help="Go on with a session file. Its limits may be raised.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where to save the repair.  [default: repair.zip, or repair-2.zip, ...]"),
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Also write the repair as a .py module or an .onnx model.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder in which to write report.html.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the smallest fix that makes a policy work in a changed env, and verify it."""
    import gym_restructure as gr
    from gym_restructure.experiments.references import References
    from gym_restructure.fixes.export import check_export_path
    from gym_restructure.io.archive import check_writable
    from gym_restructure.io.journal import holds_other_work

    if success and min_return is not None:
        raise ValueError("Give either --success or --min-return, not both.")
    if min_return is not None and math.isnan(min_return):
        raise ValueError("--min-return nan is not allowed: expected a number.")
    if env is None and (not episodes or resume or report):
        raise ValueError("Name the changed env with --env. Only a repair from --episodes alone needs none.")
    if env is None and (env_kwargs or more_kwargs or env_attrs):
        raise ValueError("--env-kwargs and --env-attr need --env. For the old env, use --env-before-kwargs.")
    if env_before_kwargs and env_before is None:
        raise ValueError("--env-before-kwargs needs --env-before.")
    references, saved = References(Path()), _target(out, policy)
    if export is not None:
        check_writable(check_export_path(export))
    if report is not None:
        check_writable(report / "report.html")
    make_env = None if env is None else make_env_factory(env, env_kwargs, more_kwargs, env_attrs)
    code: dict[str, Any] = {
        "success": references.function(success) if success else None,
        "features": references.find(features) if features else None,
        "forbid": references.function(forbid) if forbid else None,
    }
    if min_return is not None:
        code["success"] = lambda episode: episode.total_reward >= min_return
    _refuse_a_repair(policy)
    old_policy = references.policy(policy, **loading_options(algo, statistics, no_statistics, frame_stack))
    if fix is not None:
        old_policy = gr.load(fix, old_policy, code["features"], forbid=code["forbid"])
    settings: dict[str, Any] = {
        "budget": budget,
        "level": level,
        "target": target,
        "worst_return": worst_return,
        "keep_starts": keep_starts,
        "max_deviation": max_deviation,
        "max_failures": max_failures,
        "max_resets": max_resets,
        "time_limit": time_limit,
        "seed": seed,
    }
    settings = {name: value for name, value in settings.items() if value is not None}
    checkpoint = resume or _unused(saved.with_suffix(".session.zip"))
    with _saving_on_sigterm(), _keeping_the_work(checkpoint, saved, resume is None), ExitStack() as stack:
        changed = make_env and stack.enter_context(closing(make_env()))
        if env_before is not None:
            code["env_before"] = stack.enter_context(
                closing(make_env_factory(env_before, env_before_kwargs)())
            )
        # No time left is shown: the run ends when the evidence suffices, which cannot be foreseen.
        label = "Repairing" if changed is None else f"Repairing (session: {checkpoint})"
        running: dict[str, Any] = {"checkpoint": checkpoint, "progress": stack.enter_context(progress(label))}
        if resume is not None:
            result = gr.resume(_reopened(resume, old_policy, changed, code, settings), changed, **running)
        else:
            logs = [episode for path in episodes or () for episode in gr.read_episodes(path)]
            result = gr.repair(
                old_policy, changed, episodes=logs, **{"seed": 0, **settings}, **code, **running
            )
    files: dict[str, Path] = {}
    # The result is printed even if a file cannot be written.
    try:
        files |= _save(result, saved, out is not None)
        if holds_other_work(checkpoint):
            files["session"] = checkpoint
            typer.echo(f"To go on, raise the limit that ended it, and add: --resume {checkpoint}", err=True)
        elif resume is None:
            _discard(checkpoint)
        if report is not None and make_env is not None:
            from gym_restructure.experiments import report_repair

            with closing(make_env()) as filmed:
                files["report"] = report_repair(result, filmed, report)
        if export is not None:
            files["exported"] = result.policy.export(export)
    finally:
        emit({**result.to_json(), **files}, _text(result, files), as_json)


def _refuse_a_repair(policy: str) -> None:
    from gym_restructure.io.archive import is_archive, open_archive

    if Path(policy).is_dir() or not is_archive(policy):
        return
    with open_archive(policy) as archive:
        if archive.kind == "PatchedPolicy":
            raise ValueError(
                f"{policy} holds a repair without its policy: pass --policy for that, and --fix {policy}."
            )


def _reopened(path: Path, old_policy: Any, env: Any, code: dict[str, Any], settings: dict[str, Any]) -> Any:
    """Load a session. Its limits may be raised. Other changes to its settings are refused, not ignored."""
    from gym_restructure import load
    from gym_restructure.descriptions import offered_description
    from gym_restructure.io.archive import open_archive
    from gym_restructure.io.journal import KIND
    from gym_restructure.repairing.settings import LIMITS, SessionSettings

    with open_archive(path, KIND) as archive:
        saved = vars(SessionSettings.among({**archive.data["settings"], **archive.data["limits"]}))
        has_features = archive.data["describer"]["features"] != "components"
    for name, value in settings.items():
        if value != saved[name] and (name not in LIMITS or saved[name] is None):
            option = f"--{name.replace('_', '-')}"
            begun = f"without {option}" if saved[name] is None else f"with {option} {saved[name]}"
            raise ValueError(f"{path} was begun {begun}, which --resume cannot change.")
    if has_features and code["features"] is None:
        code = {**code, "features": offered_description(env)}
    session = load(path, old_policy, **code)
    session.extend(**{name: settings[name] for name in LIMITS if name in settings})
    return session


@contextmanager
def _keeping_the_work(checkpoint: Path, saved: Path, is_new: bool) -> Iterator[None]:
    """After an error or Ctrl-C, save the best fix so far and say how to go on."""
    from gym_restructure.io.journal import holds_other_work

    try:
        yield
    except BaseException as error:
        if hasattr(error, "result"):
            # A fix that is only half verified does not replace an earlier repair.
            files = {"session": checkpoint, **_save(error.result, _unused(saved), False)}
            typer.echo(_text(error.result, files), err=True)
        if hasattr(error, "session"):
            typer.echo(f"To go on, add: --resume {checkpoint}", err=True)
        elif is_new and not holds_other_work(checkpoint):
            _discard(checkpoint)
        raise


def _save(result: Any, path: Path, even_unchanged: bool) -> dict[str, Path]:
    if not (result.policy.fix or even_unchanged):
        return {}
    result.policy.save(path)
    return {"saved": path}


def _text(result: Any, files: dict[str, Path]) -> str:
    return "\n".join([str(result), *(f"{name.capitalize()}: {path}" for name, path in files.items())])


def _discard(checkpoint: Path) -> None:
    from gym_restructure.io.journal import tail_of

    for path in (checkpoint, tail_of(checkpoint)):
        path.unlink(missing_ok=True)


def _unused(path: Path) -> Path:
    stem, dot, suffixes = path.name.partition(".")
    numbered = (path.with_name(f"{stem}-{number}{dot}{suffixes}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _saving_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind as Ctrl-C does, so that the work so far is saved, and then take its course."""

    def terminate(*_: Any) -> None:
        raise _Terminated

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _target(out: Path | None, policy: str) -> Path:
    """Where to save the repair. It may replace an earlier repair, and no other file."""
    from gym_restructure.io.archive import check_writable, open_archive

    target = check_writable(out or _unused(Path("repair.zip")))
    if target.resolve() in (Path(policy).resolve(), Path(f"{policy}.zip").resolve()):
        raise ValueError(f"--out {out} is the old policy's own file, which the repair needs: choose another.")
    try:
        if target.exists() and target.stat().st_size:
            with open_archive(target, "PatchedPolicy"):
                pass
    except ValueError as error:
        raise FileExistsError(f"--out {target} exists and is not a repair: choose another name.") from error
    return target
