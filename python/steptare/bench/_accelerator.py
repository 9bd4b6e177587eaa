"""A rank's device, through torch's device-neutral interface."""

import torch

from ._errors import CaseError, ModelError


def choose_device(wanted: str, rank: int, world_size: int) -> torch.device:
    """Also makes it the current one."""
    found = torch.accelerator.current_accelerator() if wanted != "cpu" and torch.accelerator.is_available() else None
    if wanted == "cpu" or (wanted == "auto" and found is None):
        return torch.device("cpu")
    if found is None or wanted not in ("auto", found.type):
        others = f" or {found.type}, with no number, since rank N takes device N" if found else ""
        raise ModelError(f"the device '{wanted}' is not available: use cpu{others}")
    if world_size > (count := torch.accelerator.device_count()):
        raise CaseError(f"{world_size} ranks need one {found.type} device each, but there are only {count}")
    torch.accelerator.set_device_index(rank)
    return torch.device(found.type, rank)


def peak_bytes(device: torch.device) -> int | None:
    peak = getattr(torch.get_device_module(device), "max_memory_allocated", None)
    return int(peak(device)) if peak else None
