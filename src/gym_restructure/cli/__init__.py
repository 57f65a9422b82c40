"""The `gym-restructure` command: arguments and printing only. Each command imports what it needs when run."""

import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from gym_restructure import __version__
from gym_restructure.cli.benchmark import benchmark
from gym_restructure.cli.compare import compare
from gym_restructure.cli.demo import demo
from gym_restructure.cli.diagnose import diagnose
from gym_restructure.cli.ilp import ilp
from gym_restructure.cli.output import result_alone_on_stdout
from gym_restructure.cli.repair import repair
from gym_restructure.cli.reproduce import reproduce

COMMANDS = (demo, diagnose, repair, compare, benchmark, reproduce, ilp)
DEBUG_VARIABLE = "GYM_RESTRUCTURE_TRACEBACK"
LONGEST_MESSAGE = 600

_HELP = f"""Learn where a policy fails, as readable rules, and repair only that part.

An error is one line on stderr. Set {DEBUG_VARIABLE}=1 to see its traceback.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 1 after an error, 2 for wrong usage, 130 for Ctrl-C."""
    is_the_program = arguments is None
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    # Plain help, since importing rich would double the time that `--help` takes.
    app = typer.Typer(help=_HELP, add_completion=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_options)
    for command in COMMANDS:
        app.command()(_guarded(command))
    try:
        root = typer.main.get_command(app)
        status = root.main(arguments or ["--help"], prog_name="gym-restructure", standalone_mode=False) or 0
        if status == 130 and is_the_program and os.name == "posix":
            # A shell leaves its loop only if the command dies of the signal. It reports that as 130 too.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        return status
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        message = _message(error)
        print(f"Error: {message}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        return getattr(error, "exit_code", 1)


def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version:
        print(f"gym-restructure {__version__}")
        raise typer.Exit


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        # As with `python -m`, so that `module:name` finds the user's own modules.
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        with result_alone_on_stdout():
            try:
                command(**arguments)
            except (SystemExit, EOFError) as error:
                # Click would pass these off as success, or as an abort by the user.
                raise RuntimeError(f"The command was cut short by {error!r}.") from error

    return run


def _message(error: Exception) -> str:
    from gym_restructure.reports.errors import one_line

    if hasattr(error, "format_message"):
        return " ".join(f"{error.format_message()} (See --help.)".split())
    text, half = one_line(error), LONGEST_MESSAGE // 2
    return text if len(text) <= LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"
