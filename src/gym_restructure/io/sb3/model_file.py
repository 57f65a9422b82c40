"""The zip that SB3's `save` writes: JSON with pickles inside it, and torch's files."""

import base64
import io
import json
import zipfile
from pathlib import Path
from typing import Any

from gym_restructure.core.mlp import Array, linear_layers
from gym_restructure.io.archive import check_unpacked_size
from gym_restructure.io.sb3.pickles import array_of, dict_of, read_pickle, read_tensors


def is_model_file(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as zipped:
        return {"data", "policy.pth"} <= set(zipped.namelist())


class ModelFile:
    """A saved model's attributes, each read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = json.loads(self._member("data"))

    def _member(self, *names: str) -> bytes:
        """The first of these that the zip holds, or nothing."""
        with zipfile.ZipFile(self.path) as zipped:
            check_unpacked_size(zipped)
            return next((zipped.read(name) for name in names if name in zipped.namelist()), b"")

    def pickled(self, name: str) -> bytes | None:
        """An attribute's pickle, or None if it is plain JSON."""
        entry = self.entries.get(name)
        is_pickled = isinstance(entry, dict) and ":serialized:" in entry
        return base64.b64decode(self.entries[name][":serialized:"]) if is_pickled else None

    def get(self, name: str) -> Any:
        """An attribute, with inert records in place of its objects. None if there is none."""
        content = self.pickled(name)
        return self.entries.get(name) if content is None else read_pickle(io.BytesIO(content))

    def last_observations(self) -> dict[str, Any]:
        return {name: array_of(self.get(name)) for name in ("_last_obs", "_last_original_obs")}

    def weights(self) -> tuple[dict[str, Array], dict[str, list[int]] | None]:
        """The policy's `state_dict` as today's SB3 names it, and its `net_arch` if that had to change too."""
        saved, array = read_tensors(self._member("policy.pth"))
        weights = {name: array(tensor) for name, tensor in dict_of(saved).items()}
        if "n_delta" in self.entries:  # ARS once had a bare layer here.
            for part in {"action_net.weight", "action_net.bias"} & weights.keys():
                weights[part.replace(".", ".0.")] = weights.pop(part)
        if "value_net.weight" in weights:  # Before SB3 1.7, the one extractor had one name.
            for name in [name for name in weights if name.startswith("features_extractor.")]:
                weights.setdefault(f"pi_{name}", weights[name])
                weights.setdefault(f"vf_{name}", weights[name])
        return _without_shared_layers(weights)

    def log_temperature(self) -> float | None:
        """SAC's learned entropy coefficient, which lies outside its networks."""
        if not (content := self._member("pytorch_variables.pth", "tensors.pth")):
            return None
        saved, array = read_tensors(content)
        tensor = (saved or {}).get("log_ent_coef")
        return None if tensor is None else float(array(tensor).item())

    def optimizer(self) -> tuple[float | None, list[Array]]:
        """The last learning rate, and Adam's mean squared gradient for each of the actor's parameters."""
        if not (content := self._member("policy.optimizer.pth", "actor.optimizer.pth")):
            return None, []
        saved, array = read_tensors(content)
        squares = [array(each["exp_avg_sq"]) for each in saved["state"].values() if "exp_avg_sq" in each]
        return array_of(saved["param_groups"][0]["lr"]), squares


def _without_shared_layers(weights: dict[str, Array]) -> tuple[dict[str, Array], dict[str, list[int]] | None]:
    """Before SB3 1.8, actor and critic could share their first layers. Give each its own copy of them."""
    if not (shared := linear_layers(weights, "mlp_extractor.shared_net")):
        return weights, None
    kept = {name: array for name, array in weights.items() if not name.startswith("mlp_extractor.")}
    sizes = {}
    for key, part in (("pi", "mlp_extractor.policy_net"), ("vf", "mlp_extractor.value_net")):
        layers: list[Any] = shared + linear_layers(weights, part)
        sizes[key] = [weight.shape[1] for weight, _ in layers]
        for depth, (weight, bias) in enumerate(layers):
            kept |= {f"{part}.{2 * depth}.weight": weight.T, f"{part}.{2 * depth}.bias": bias}
    return kept, sizes
