"""How a method takes part in a site's training. Any list of terms is a valid objective."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedcxr.models.network import Outputs


@dataclass(frozen=True)
class Batch:
    rows: NDArray[np.int64]  # the films drawn, in the site's data
    weights: Tensor  # (films,) each film's part in the loss; they sum to 1
    images: Tensor  # (films, 1, size, size) in [0, 1], augmented
    labels: Tensor
    masks: Tensor | None  # like `images`, and zero where a film has none
    has_mask: Tensor


class Term:
    """Override whichever hooks the method needs."""

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        return None

    def adjust_gradients(self, parameters: dict[str, Tensor]) -> None:
        """Runs between the backward pass and the optimiser's step, with every gradient set."""
