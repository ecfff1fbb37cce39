"""Copies to the device that the host does not wait for."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray


def to_device(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """torch keeps the pinned buffer until the device has read it."""
    tensor = torch.tensor(values)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


@dataclass
class _DeviceArray:
    content: bytes
    address: int = 0
    buffer: torch.Tensor | None = None
    """Held so that the address stays valid."""


class SlotArrays:
    """An int32 array of any length for each slot, which a kernel finds by its address.

    Slots with equal arrays share one, and all that are new in a step go in one copy.
    """

    def __init__(self, slots: int, device: torch.device) -> None:
        self._device = device
        self._of_slot: list[_DeviceArray | None] = [None] * slots
        self._in_use: WeakValueDictionary[bytes, _DeviceArray] = WeakValueDictionary()
        self._changed = False
        self.addresses = torch.zeros(slots, dtype=torch.int64, device=device)
        """0 for a slot that has no array."""

    def assign(self, slot: int, content: bytes | None) -> None:
        array = None
        if content is not None:
            array = self._in_use.setdefault(content, _DeviceArray(content))
        if array is not self._of_slot[slot]:
            self._of_slot[slot] = array
            self._changed = True

    def flush(self) -> None:
        if not self._changed:
            return
        new = [array for array in self._in_use.values() if array.buffer is None]
        if new:
            self._upload(new)
        addresses = [array.address if array else 0 for array in self._of_slot]
        self.addresses = to_device(np.array(addresses, np.int64), self._device)
        self._changed = False

    def _upload(self, arrays: list[_DeviceArray]) -> None:
        joined = b"".join(array.content for array in arrays)
        buffer = to_device(np.frombuffer(joined, np.int32), self._device)
        address = buffer.data_ptr()
        for array in arrays:
            array.buffer = buffer
            array.address = address
            address += len(array.content)
