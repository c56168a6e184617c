"""Where models run."""

import gc

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def prefers_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def release_memory() -> None:
    """Hands back what a dropped model held, before the next one loads."""
    gc.collect()
    torch.cuda.empty_cache()
