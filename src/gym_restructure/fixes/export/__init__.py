"""Taking a repair away, as a Python module or an ONNX model.

`target.py` walks through the fixes once for both. Each step of the walk calls a function of `formulas.py`:
the module gets its text and a line that calls it, and the model gets the operations that it performs.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from gym_restructure.io.files import PathLike, atomic_write

if TYPE_CHECKING:
    from gym_restructure.fixes.patched import PatchedPolicy


def check_export_path(path: PathLike) -> Path:
    """Refuse a name that tells no format, or a file that holds something other than an earlier export."""
    from gym_restructure.fixes.export.target import MARK

    target = Path(path)
    if target.suffix not in (".py", ".onnx"):
        raise ValueError(f"Cannot export to {target}: expected a name that ends in .py or .onnx.")
    if target.exists() and target.stat().st_size:
        with target.open("rb") as file:
            if MARK.encode() not in file.read(200):
                raise FileExistsError(f"{target} exists and is not an exported repair: choose another name.")
    if target.suffix == ".onnx":
        try:
            import onnx  # noqa: F401
            import onnxruntime  # noqa: F401
        except ImportError as error:
            raise ImportError('Exporting to ONNX needs: pip install "gym-restructure[onnx]"') from error
    return target


def export(policy: PatchedPolicy, path: PathLike) -> Path:
    target = check_export_path(path)
    if target.suffix == ".py":
        from gym_restructure.fixes.export.module import module_text

        data = module_text(policy).encode()
    else:
        from gym_restructure.fixes.export.onnx_model import model_bytes

        data = model_bytes(policy)
    with atomic_write(target) as file:
        file.write(data)
    return target
