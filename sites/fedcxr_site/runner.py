"""The network on this machine's best device. Imports neither Flower nor Ray."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from fedcxr.config.model import Architecture
from fedcxr.machine import reuse_freed_memory
from fedcxr.models.folding import folded_once
from fedcxr.models.network import Network, Outputs
from fedcxr.records import Array
from fedcxr_site.data.dataset import Pixels
from fedcxr_site.lanes import in_lanes

Change = Callable[[Tensor], Tensor]


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Runner:
    def __init__(
        self, architecture: Architecture, classes: int, device: torch.device | None = None
    ) -> None:
        reuse_freed_memory()
        self.device = device or best_device()
        self.network = Network(architecture, classes)
        for part in filter(None, (self.network.encoder, self.network.finder)):
            part.to(memory_format=torch.channels_last)
        self.network.to(self.device)
        self.mixed_precision = self.device.type == "cuda"
        # Below 16 films, torch falls back to slower convolutions on a CPU.
        self.batch_size = 64 if self.device.type == "cuda" else 16
        if architecture.volume:
            self.batch_size = max(1, self.batch_size // architecture.volume.depth)
        if self.device.type == "cuda":
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.allow_tf32 = False  # A profile must also hold on a CPU.

    def tensor(self, pixels: Pixels, rows: Array) -> Tensor:
        """(films, 1, size, size) or (scans, 1, depth, size, size) in [0, 1], on the device."""
        return torch.from_numpy(pixels[rows]).to(self.device)[:, None] / 255

    @torch.no_grad()
    def outputs(self, images: Pixels, rows: Array) -> Iterator[tuple[Array, Outputs]]:
        """Batches in full precision. Outputs past the length of a batch's rows are filler."""
        self.network.eval()
        for some, batch in self._batches(images, rows):
            yield some, self.network(batch)

    def pooled(self, images: Pixels, rows: Array, change: Change | None = None) -> Array:
        """(films, features) before standardisation."""
        batches = (change(batch) if change else batch for _, batch in self._batches(images, rows))
        spread = in_lanes if self.device.type == "cpu" else map
        with folded_once(self.network.eval()):
            pooled = list(spread(self._encode, batches))
        return np.concatenate(pooled)[: len(rows)]

    def _batches(self, images: Pixels, rows: Array) -> Iterator[tuple[Array, Tensor]]:
        for start in range(0, len(rows), self.batch_size):
            some = rows[start : start + self.batch_size]
            # Kernels round differently by batch size, so a short batch is filled up.
            yield some, self.tensor(images, np.resize(some, self.batch_size))

    def _encode(self, batch: Tensor) -> Array:
        with torch.inference_mode():
            return np.asarray(self.network(batch).pooled.cpu())

    def standardised(self, pooled: Array) -> Array:
        mean, scale = _array(self.network.feature_mean), _array(self.network.feature_scale)
        return np.asarray((pooled - mean) / scale)

    def logits(self, pooled: Array) -> Array:
        """In float64, where a film's result does not depend on how many are with it."""
        head = self.network.head
        logits = self.standardised(pooled) @ _array(head.weight).T + _array(head.bias)
        return np.asarray(logits + _array(self.network.logit_offset))


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().numpy()
