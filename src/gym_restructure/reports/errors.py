"""Errors in one line, for the command line and for runs that failed in another process."""

import sysconfig
import traceback
from pathlib import Path

_NOT_THE_USERS = ("<", sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_STANDING_ALONE = ValueError | TypeError | OSError | ImportError | RuntimeError


def one_line(error: BaseException) -> str:
    """The message, with the last line of the user's own code that led to it, if any did.

    The error's type is named too, unless the message was written to stand alone.
    """
    text = " ".join(str(error).split())
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_NOT_THE_USERS)
        and "-packages" not in frame.filename
        # Compiled extensions give the paths of sources that are not here.
        and Path(frame.filename).is_file()
    ]
    if frames or not text or not isinstance(error, _STANDING_ALONE):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    if frames:
        text += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno}, in {frames[-1].name})"
    return text
