"""Reading a comparison from a TOML file."""

import dataclasses
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from gym_restructure.experiments.own_scenario import make_by_id, policy_source
from gym_restructure.experiments.references import References
from gym_restructure.experiments.scenario import ReturnAtLeast, Scenario
from gym_restructure.experiments.scenarios import get_scenario

MAX_BYTES = 1_000_000

_Schema = dict[str, tuple[type, ...]]
_AS_WRITTEN: _Schema = {
    "name": (str,),
    "summary": (str,),
    "budget": (int,),
    "target": (float, int),
    "eval_episodes": (int,),
    "learner": (str,),
    "objective": (str,),
    "settings": (dict,),
}
_TOP: _Schema = {
    **_AS_WRITTEN,
    "scenario": (str,),
    "env": (str, dict),
    "env_before": (str, dict),
    "old_policy": (str, dict),
    "success": (str, dict),
    "features": (str,),
    "methods": (list,),
    "seeds": (int, list),
}
_TOML_NAMES = {str: "text", int: "an integer", float: "a number", dict: "a table", list: "an array"}


def read_comparison_file(path: Path, methods: Any = None, seeds: Any = None) -> tuple[Scenario, Any, Any]:
    """Return the file's scenario, methods and seeds. Those given here replace the file's.

    Like a script, the file runs the code that it names.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        table = _checked(tomllib.loads(path.read_text(encoding="utf-8-sig")), _TOP, "the file")
        references = References(path.parent)
        if methods is None and "methods" in table:
            methods = [references.method(method) for method in table["methods"]]
        return (
            _scenario(table, references, path.stem),
            methods,
            table.get("seeds") if seeds is None else seeds,
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except RecursionError as error:
        raise ValueError(f"{path} is nested too deeply.") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _scenario(table: dict[str, Any], references: References, default_name: str) -> Scenario:
    fields = {key: table[key] for key in _AS_WRITTEN if key in table}
    _checked(settings := table.get("settings", {}), dict.fromkeys(settings, (dict,)), "[settings]")
    for key, field in (("env", "make_env"), ("env_before", "make_old_env")):
        if key in table:
            fields[field] = _env(table[key], key, references)
    if "old_policy" in table:
        fields["old_policy"] = policy_source(_policy(table["old_policy"], references))
    if "features" in table:
        fields["features"] = references.find(table["features"])
    if isinstance(success := table.get("success"), dict):
        _checked(success, {"min_return": (float, int)}, "[success]", "min_return")
        fields["success"] = ReturnAtLeast(success["min_return"])
    elif success is not None:
        fields["success"] = references.function(success)
    if "scenario" in table:
        return dataclasses.replace(get_scenario(table["scenario"]), **fields)
    _checked(table, _TOP, "the file", "env", "budget")
    return Scenario(**{"name": default_name, **fields})


def _env(entry: str | dict[str, Any], key: str, references: References) -> Any:
    entry = {"id": entry} if isinstance(entry, str) else entry
    _checked(entry, {"id": (str,), "factory": (str,), "kwargs": (dict,)}, f"[{key}]")
    if ("id" in entry) == ("factory" in entry):
        raise ValueError(f"[{key}] needs either an id or a factory.")
    make = partial(make_by_id, entry["id"]) if "id" in entry else references.function(entry["factory"])
    return partial(make, **entry.get("kwargs", {}))


def _policy(entry: str | dict[str, Any], references: References) -> Any:
    if isinstance(entry, str):
        return references.policy(entry)
    schema: _Schema = {"path": (str,), "algo": (str,), "statistics": (str, bool), "frame_stack": (int,)}
    options = dict(_checked(entry, schema, "[old_policy]", "path"))
    if options.get("statistics") is True:
        raise ValueError("[old_policy] has statistics = true: expected a file's path, or false for none.")
    if isinstance(options.get("statistics"), str):
        options["statistics"] = references.path(options["statistics"])
    return references.policy(options.pop("path"), **options)


def _checked(table: dict[str, Any], schema: _Schema, where: str, *required: str) -> dict[str, Any]:
    for key, value in table.items():
        if key not in schema:
            raise ValueError(f"{where} has the unknown key {key!r}: expected {', '.join(schema)}.")
        if type(value) not in schema[key]:
            expected = " or ".join(_TOML_NAMES[kind] for kind in schema[key])
            raise ValueError(f"{key} = {value!r:.60} is not allowed in {where}: expected {expected}.")
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{where} needs {' and '.join(missing)}.")
    return table
