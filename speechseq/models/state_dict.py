"""Loading stored tensors into torch modules."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from speechseq.core.arrays import FloatArray
from speechseq.errors import ModelError


def load_arrays_into[M: nn.Module](module: M, arrays: Mapping[str, FloatArray]) -> M:
    """Load `arrays` as the state dict of `module`, and return it in evaluation mode."""
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return module.eval()


def load_module[M: nn.Module](
    build_module: Callable[[], M], path: Path, to_stored_name: Callable[[str], str]
) -> M:
    """Build a frozen module, and load only its tensors from a Hugging Face `model.safetensors`.

    `to_stored_name` maps a key of the module's state dict to the tensor's name in the file.
    """
    with torch.device("meta"):
        module = build_module()
    try:
        with safe_open(path, "pt") as stored:
            stored_names = set(stored.keys())
            state = {
                # A missing bias is loaded as zeros, so that all layers have the same structure.
                name: torch.zeros(placeholder.shape)
                if name.endswith("bias") and to_stored_name(name) not in stored_names
                # Without the copy, one small tensor would keep the whole file's mapping resident.
                else stored.get_tensor(to_stored_name(name)).to(torch.float32, copy=True)
                for name, placeholder in module.state_dict().items()
            }
        module.load_state_dict(state, assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise ModelError(f"{path}: is corrupt or has unexpected shapes ({error})") from error
    return module.eval().requires_grad_(False)
