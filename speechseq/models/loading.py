"""Inference sessions for the networks that speechseq trains itself."""

from functools import partial

lazy from torch import nn

from speechseq.models.checkpoint import Weights
from speechseq.runtime.base import ModuleFactory, Session, Signature
from speechseq.runtime.device import Device
lazy from speechseq.models.state_dict import load_arrays_into


def create_trained_session(
    weights: Weights,
    prefix: str,
    build_module: ModuleFactory,
    signature: Signature,
    device: Device,
    *,
    allow_bf16: bool = False,
) -> Session:
    """Create a session for the module of `build_module`, with the arrays named `PREFIX.*`."""
    return device.create_session(
        f"{prefix}-{weights.digest}",
        partial(_build_trained_module, build_module, weights, prefix),
        signature,
        allow_bf16=allow_bf16,
    )


def _build_trained_module(build_module: ModuleFactory, weights: Weights, prefix: str) -> nn.Module:
    return load_arrays_into(build_module(), weights.select_prefix(f"{prefix}."))
