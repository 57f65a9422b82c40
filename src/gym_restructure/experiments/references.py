"""Finding what a command line or a TOML file names: the user's own code, and saved policies."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any


class References:
    """Finds `package.module:name`, or `file.py:name` with the file's path starting at `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, dict[str, Any]] = {}

    def find(self, reference: str) -> Any:
        source, _, name = reference.rpartition(":")
        if not source:
            raise ValueError(f"{reference!r} is not allowed: expected file.py:name or package.module:name.")
        if not source.endswith(".py"):
            try:
                return pkgutil.resolve_name(reference)
            except (ImportError, AttributeError) as error:
                raise ValueError(f"cannot find {reference}: {error}") from error
        if source not in self._files:
            # Run rather than imported, so that its functions travel whole to workers that lack the file.
            self._files[source] = runpy.run_path(str(self._folder / source))
        if name not in self._files[source]:
            raise ValueError(f"{source} defines no {name!r}.")
        return self._files[source][name]

    def path(self, name: str) -> Path:
        return self._folder / name

    def function(self, reference: str) -> Callable[..., Any]:
        if not callable(found := self.find(reference)):
            raise ValueError(f"{reference} is {found!r:.60}: expected a function or a class.")
        return found

    def method(self, name: Any) -> Any:
        """A method of the user's own. The name of one of ours is left as it is."""
        return self.function(name) if isinstance(name, str) and ":" in name else name

    def policy(self, source: str, algo: str | None = None, **options: Any) -> Any:
        """The policy that a file or a folder holds, or that a reference names or makes.

        `algo` and `options` are those of `load_policy`.
        """
        from gym_restructure.loading import load_policy

        path = self._folder / source
        # A colon may also follow a drive letter, or be part of a file's name.
        is_file = ":" not in path.name or path.exists() or Path(f"{path}.zip").is_file()
        if is_file and path.suffix != ".py":
            return load_policy(path, algo, **options)
        for name, value in {"algo": algo, **options}.items():
            if value is not None:
                raise ValueError(f"{name}={value!r} is for a file that SB3 saved, and {source} is not one.")
        found = self.find(source)
        if not _is_factory(found):
            return found
        made = found()
        if not (callable(made) or hasattr(made, "predict")):
            raise ValueError(f"{source}() gave {made!r:.60}: expected a policy.")
        return made


def _is_factory(found: Any) -> bool:
    """Whether this makes a policy. A policy itself needs an observation, or takes whatever it is given."""
    if isinstance(found, type):
        return True
    if not callable(found) or hasattr(found, "predict"):
        return False
    try:
        signature = inspect.signature(found)
        signature.bind()
    except TypeError, ValueError:
        return False
    return not any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
