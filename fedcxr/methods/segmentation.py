"""FairCXRnet's second task: Dice plus cross-entropy, on the films that have a mask."""

from torch import Tensor
from torch.nn import functional

from fedcxr.methods.terms import Batch, Term
from fedcxr.models.network import Outputs


def dice(predicted: Tensor, masks: Tensor) -> Tensor:
    """One score a film, for hard or soft (films, 1, size, size) masks. Two empty ones agree."""
    overlap, area = (predicted * masks).sum((1, 2, 3)), (predicted + masks).sum((1, 2, 3))
    return (2 * overlap + 1e-6) / (area + 1e-6)


class Segmentation(Term):
    def __init__(self, weight: float) -> None:
        self._weight = weight

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        if batch.masks is None or outputs.mask_logits is None or not batch.has_mask.any():
            return None
        logits, masks = outputs.mask_logits[batch.has_mask], batch.masks[batch.has_mask]
        surprise = functional.binary_cross_entropy_with_logits(logits, masks)
        return self._weight * (1 - dice(logits.sigmoid(), masks).mean() + surprise)
