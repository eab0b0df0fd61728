"""Reading tensors without running code, and loading them strictly."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from plait.errors import PlaitError, listing, require
from plait.files import replacing_by_name


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A weights file's tensors and its metadata."""
    require(path.is_file(), f"{path} is missing. Copy or download the whole folder again.")
    if path.suffix != ".safetensors":
        return read_pickle(path), {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from None


def read_pickle(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise PlaitError(
            f"{path} is damaged, or holds more than tensors and plain values. Plait never runs "
            "code from a model. Use the safetensors version of it."
        ) from None
    except Exception as error:  # a cut file fails in the zip reader, the unpickler or the OS
        raise _damaged(path, error) from None
    require(isinstance(content, dict), f"{path} does not hold named tensors.")
    return dict(content)


def _damaged(path: Path, error: Exception) -> PlaitError:
    cause = str(error).partition(". ")[0]
    return PlaitError(f"{path} is truncated or damaged ({cause}). Copy or download it again.")


def load_strictly(
    module: nn.Module, tensors: dict[str, Tensor], source: object, may_lack: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Load every tensor, into the same shape. Returns those under `may_lack` that were absent."""
    own = module.state_dict()
    absent = tuple(key for key in own if key not in tensors and key.startswith(may_lack))
    problems = {
        "missing": [key for key in own if key not in tensors and key not in absent],
        "unexpected": [key for key in tensors if key not in own],
        "wrong shape": [
            f"{key} is {list(tensors[key].shape)} where the config gives {list(own[key].shape)}"
            for key in own
            if key in tensors and tensors[key].shape != own[key].shape
        ],
    }
    found = "; ".join(f"{kind}: {listing(keys, 3)}" for kind, keys in problems.items() if keys)
    require(
        not found,
        f"The weights in {source} do not fit its config ({found}). "
        "Restore the config that was saved with them.",
    )
    module.load_state_dict(own | tensors)
    return absent


def write_tensors(path: Path, tensors: dict[str, Tensor], about: dict[str, str]) -> None:
    """Straight to the file, so that saving a large model takes no second copy of it."""
    seen: set[int] = set()
    apart = {}
    for key, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()  # safetensors refuses shared memory
        apart[key] = tensor.detach().to("cpu", copy=address in seen).contiguous()
        seen.add(address)
    with replacing_by_name(path) as partial:
        try:
            safetensors.torch.save_file(apart, partial, about)
        except safetensors.SafetensorError as error:  # such as a full disk
            raise OSError(str(error)) from None


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies that share no memory, as safetensors requires."""
    layout = torch.contiguous_format
    return {
        key: each.detach().to("cpu", copy=True, memory_format=layout)
        for key, each in tensors.items()
    }
