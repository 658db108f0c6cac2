"""Weighted cross-entropy and focal loss (Lin et al. 2017)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedcxr.config.methods import Training
from fedcxr.methods.terms import Batch, Term
from fedcxr.models.network import Outputs
from fedcxr.records import Array


def focal_loss(logits: Tensor, labels: Tensor, gamma: float) -> Tensor:
    """One loss a film. With gamma 0 it is the cross-entropy."""
    surprise = functional.cross_entropy(logits, labels, reduction="none")
    return (-torch.expm1(-surprise)).clamp(min=1e-12) ** gamma * surprise


class Classification(Term):
    """Class weights come from the whole federation, as they would for pooled data."""

    def __init__(self, settings: Training, class_mix: Array, device: torch.device) -> None:
        self._gamma = settings.focal_gamma if settings.loss == "focal" else 0.0
        weights = np.ones_like(class_mix)
        if settings.class_weights == "balanced":
            weights = 1 / (len(class_mix) * class_mix)
        self._class_weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self._seen: list[tuple[Array, Tensor]] = []

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        losses = focal_loss(outputs.logits, batch.labels, self._gamma)
        self._seen.append((batch.rows, losses.detach()))
        return (batch.weights * self._class_weights[batch.labels] * losses).sum()

    def losses(self, logits: Array, labels: Array) -> Array:
        return focal_loss(torch.tensor(logits), torch.tensor(labels), self._gamma).numpy()

    def seen(self) -> tuple[Array, Array]:
        """The row and the unweighted loss of every film drawn so far."""
        rows, losses = zip(*self._seen, strict=True)
        return np.concatenate(rows), torch.cat(losses).cpu().numpy()
