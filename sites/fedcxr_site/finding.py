"""Training the finder: healthy films, most of them painted, and where the paint went."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedcxr.config.methods import Training
from fedcxr.methods.terms import Batch, Term
from fedcxr.models.finder import Finder
from fedcxr.models.network import Outputs
from fedcxr.records import Array
from fedcxr_site.augmentation import augment
from fedcxr_site.batches import draw
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.opacities import paint_opacities
from fedcxr_site.runner import Runner

_CLEAN_SHARE = 0.25
_OPACITY_WEIGHT = 3.0  # Places with an opacity are few.


class Finding(Term):
    """The cross-entropy of each place, against how much of it was painted."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.values: list[Tensor] = []

    def forward(self, images: Tensor) -> Outputs:
        """The finder alone, in place of the whole network."""
        nothing = images.new_empty(0)
        return Outputs(nothing, nothing, nothing, mask_logits=self._finder(images))

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        assert batch.masks is not None and outputs.mask_logits is not None
        marks = outputs.mask_logits
        painted = functional.adaptive_avg_pool2d(batch.masks, (marks.shape[2], marks.shape[3]))
        losses = functional.binary_cross_entropy_with_logits(
            marks,
            (2 * painted).clamp(max=1),
            pos_weight=marks.new_tensor(_OPACITY_WEIGHT),
            reduction="none",
        )
        loss = batch.weights @ losses.mean((1, 2, 3))
        self.values.append(loss.detach())
        return loss


def painted_batches(
    runner: Runner,
    data: SiteData,
    importance: Array,
    settings: Training,
    random: np.random.Generator,
) -> Iterator[Batch]:
    """`importance` has one entry for each training film, and is zero but for healthy ones."""
    training = data.rows("train")
    for indices, weights in draw(importance, settings.local_steps, settings.batch_size, random):
        order = random.permutation(len(indices))
        rows, clean = training[indices[order]], int(_CLEAN_SHARE * len(indices))
        films = functional.pad(runner.tensor(data.images, rows), (0, 0, 0, 0, 0, 1))
        films[clean:] = torch.cat(paint_opacities(films[clean:, :1], random), dim=1)
        films = augment(films, settings.augmentation, random)
        yield Batch(
            rows=rows,
            weights=films.new_tensor(weights[order]),
            images=films[:, :1],
            labels=torch.tensor(data.labels[rows]),
            masks=films[:, 1:],
            has_mask=torch.ones(len(rows), dtype=torch.bool),
        )
