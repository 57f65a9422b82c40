"""An SB3 network as plain data: its weights, and the names and numbers that rebuild it."""

import sys
import textwrap
import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from gym_restructure.core.spaces import saved_spaces, space_to_json
from gym_restructure.core.trained import LiveModel
from gym_restructure.io.archive import Archive
from gym_restructure.io.preprocessing import steps_to_json

NETWORK = "SB3 network"
AGENT = "SB3 agent"
"""A network with the steps that prepare its observations, and perhaps its algorithm's settings."""

# A file can name classes from these modules only, and of those only torch modules.
STOCK_MODULES = frozenset(
    {
        "torch.nn.modules.activation",
        "stable_baselines3.common.policies",
        "stable_baselines3.common.torch_layers",
        "stable_baselines3.dqn.policies",
        "stable_baselines3.sac.policies",
        "stable_baselines3.td3.policies",
        "sb3_contrib.ars.policies",
        "sb3_contrib.common.maskable.policies",
        "sb3_contrib.common.recurrent.policies",
        "sb3_contrib.crossq.policies",
        "sb3_contrib.qrdqn.policies",
        "sb3_contrib.tqc.policies",
    }
)
_NOT_SAVED = ("observation_space", "action_space", "lr_schedule", "optimizer_class", "optimizer_kwargs")


def install_command(module: str) -> str:
    return "pip install " + ("sb3-contrib" if module.startswith("sb3_contrib") else '"gym-restructure[sb3]"')


def network_to_archive(model: Any) -> Archive | None:
    """Return None unless `model` is an `SB3Agent`, or an SB3 model or policy, of stock parts."""
    if hasattr(model, "to_sb3"):
        return model.to_archive()
    network = getattr(model, "policy", model)
    if type(network).__module__ not in STOCK_MODULES:
        return None
    arguments = {**network._get_constructor_parameters(), **getattr(model, "policy_kwargs", {})}
    try:
        data = {
            "class": _encode(type(network)),
            "arguments": _encode(
                {name: value for name, value in arguments.items() if name not in _NOT_SAVED}
            ),
            "observation_space": space_to_json(network.observation_space),
            "action_space": space_to_json(network.action_space),
        }
        weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        archive = Archive(NETWORK, data, weights)
        network_from_archive(archive)
    except ValueError:
        return None
    if steps := LiveModel(model).preprocessing:
        return Archive(AGENT, {**data, "preprocessing": steps_to_json(steps)}, weights)
    return archive


def network_from_archive(archive: Archive) -> Any:
    """Rebuild the network, which has SB3's `predict`."""
    kind, arguments = decode(archive.data["class"]), decode(archive.data["arguments"])
    return build_network(kind, arguments, saved_spaces(archive.data), archive.arrays)


def check_finite(weights: Mapping[str, NDArray[Any]]) -> None:
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise ValueError("The saved network has weights that are NaN or infinite.")


def build_network(
    kind: type,
    arguments: Mapping[str, Any],
    spaces: tuple[Space[Any], Space[Any]],
    weights: Mapping[str, NDArray[Any]],
) -> Any:
    """Make an SB3 policy of class `kind` with these weights."""
    check_finite(weights)
    import torch
    from stable_baselines3.common.policies import BasePolicy

    if not issubclass(kind, BasePolicy):
        raise ValueError(f"The saved network is a {kind.__name__}, which is not a policy.")
    schedule = () if kind.__module__ == "sb3_contrib.ars.policies" else (lambda _: 0.0,)
    try:
        # A new network draws its first weights from torch's global generator.
        with torch.random.fork_rng(devices=[]), _no_larger_than(weights.values()):
            network = kind(*spaces, *schedule, **arguments)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except (AssertionError, ArithmeticError, MemoryError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"The saved network is damaged: {textwrap.shorten(str(error), 300)}") from error
    return network


def _no_larger_than(weights: Iterable[NDArray[Any]]) -> AbstractContextManager[Any]:
    """Stop building a network once it outgrows its saved weights, so that a damaged size is soon refused."""
    from torch.nn.modules.module import register_module_parameter_registration_hook

    # Twice the room, since some policies build a part and then replace it.
    room, thread = 2 * sum(array.size + 1 for array in weights), threading.get_ident()

    def count(module: Any, name: str, parameter: Any) -> None:
        nonlocal room
        if threading.get_ident() == thread:
            room -= parameter.numel() + 1
            if room < 0:
                raise ValueError("its layers are larger than its weights.")

    return register_module_parameter_registration_hook(count)


def _encode(value: Any) -> Any:
    if isinstance(value, type) and value.__module__ in STOCK_MODULES:
        return {"module": value.__module__, "name": value.__name__}
    if isinstance(value, dict):
        return {"items": {name: _encode(part) for name, part in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(part) for part in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise ValueError(f"{value!r} is not plain data.")


def decode(data: Any) -> Any:
    match data:
        case {"items": items}:
            return {name: decode(part) for name, part in items.items()}
        case {"module": module, "name": name}:
            return _stock_part(module, name)
        case list():
            return [decode(part) for part in data]
    return data


def _stock_part(module: str, name: str) -> type:
    if module in STOCK_MODULES:
        try:
            found = getattr(import_module(module), name, None)
        except ImportError as error:
            raise ImportError(
                f"The file holds a network. Opening it needs: {install_command(module)}"
            ) from error
        torch_module = sys.modules["torch"].nn.Module
        if isinstance(found, type) and found.__module__ == module and issubclass(found, torch_module):
            return found
    raise ValueError(f"The saved network names {module}.{name}, which is not a stock part of SB3.")
