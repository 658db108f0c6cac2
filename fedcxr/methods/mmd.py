"""MMD alignment from mean embeddings (FairCXRnet's equation 2, without pooled features).

Under shared random Fourier features of an RBF mixture, MMD² between two sites is the squared
distance between their mean embeddings, so a site needs only the others' means.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedcxr.aggregates import UNLABELLED, MeanEmbedding
from fedcxr.methods.terms import Batch, Term
from fedcxr.models.network import Outputs
from fedcxr.records import Array

# In many dimensions the embedding's gradient is mostly noise, so features are projected first.
_DIMENSIONS = 32


class Embedding:
    """φ with φ(x)·φ(y) ≈ the mean over σ of exp(−‖Px − Py‖² / 2σ²), and ‖φ‖ = 1.

    P keeps lengths on average, and divides by √features, so σ is in units of a feature's spread.
    """

    def __init__(
        self,
        features: int,
        bandwidths: Sequence[float],
        seed: int,
        device: torch.device,
        frequencies: int = MeanEmbedding.SIZE // 2,
    ) -> None:
        random = np.random.default_rng(seed)
        projection = random.normal(size=(features, _DIMENSIONS)) / np.sqrt(features * _DIMENSIONS)
        waves = random.normal(size=(_DIMENSIONS, frequencies)) / np.resize(bandwidths, frequencies)
        self.projection = torch.tensor(projection, dtype=torch.float32, device=device)
        self._waves = torch.tensor(waves, dtype=torch.float32, device=device)

    def __call__(self, features: Tensor) -> Tensor:
        phases = features @ self.projection @ self._waves
        return torch.cat([phases.cos(), phases.sin()], dim=1) * float(phases.shape[1] ** -0.5)


class Part(NamedTuple):
    """A share of a distribution, known by the mean embedding of some films."""

    share: float
    mean: Tensor
    films: int


def squared_mmd(first: Sequence[Part], second: Sequence[Part]) -> Tensor:
    """Unbiased: the plain distance includes each mean's own noise, and would shrink features."""
    signed = [part.share * part.mean for part in first] + [-p.share * p.mean for p in second]
    noise = [
        part.share**2 * (1 - part.mean.square().sum()) / (part.films - 1)
        for part in (*first, *second)
    ]
    return torch.stack(signed).sum(0).square().sum() - torch.stack(noise).sum()


class Mmd(Term):
    """Labelled sites meet class by class; an unlabelled one meets them mixed to its prevalence."""

    def __init__(
        self,
        embed: Embedding,
        weight: float,
        site: str,
        released: Mapping[str, Mapping[int, MeanEmbedding]],
        prevalence: Mapping[str, Array],
    ) -> None:
        self.embed, self._weight, self._site, self._prevalence = embed, weight, site, prevalence
        self.values: list[Tensor] = []
        others = {name: cells for name, cells in released.items() if name != site}
        self._unlabelled = {
            name: self._pool([cells[UNLABELLED]])
            for name, cells in others.items()
            if UNLABELLED in cells
        }
        self._labelled = {
            label: self._pool([cells[label] for cells in others.values() if label in cells])
            for label in sorted({label for cells in others.values() for label in cells})
            if label != UNLABELLED
        }

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        embedded = self.embed(outputs.features)
        own = {}
        for label in batch.labels.unique().tolist():
            if len(rows := embedded[batch.labels == label]) > 1:
                own[label] = Part(1, rows.mean(0), len(rows))
        distances = [squared_mmd(ours, theirs) for ours, theirs in self._meetings(own)]
        if not distances:
            return None
        distance = torch.stack(distances).mean()
        self.values.append(distance.detach())
        return self._weight * distance

    def _meetings(self, own: dict[int, Part]) -> Iterator[tuple[list[Part], list[Part]]]:
        if UNLABELLED in own:
            if mixed := _mix(self._labelled, self._prevalence[self._site]):
                yield [own[UNLABELLED]], mixed
            return
        for label in sorted(own.keys() & self._labelled.keys()):
            yield [own[label]], [self._labelled[label]]
        for name, theirs in self._unlabelled.items():
            if mixed := _mix(own, self._prevalence[name]):
                yield mixed, [theirs]

    def _pool(self, cells: Sequence[MeanEmbedding]) -> Part:
        films = [cell.films for cell in cells]
        mean = np.average([cell.mean for cell in cells], axis=0, weights=films)
        return Part(1, self.embed.projection.new_tensor(mean), sum(films))


def _mix(classes: Mapping[int, Part], prevalence: Array) -> list[Part]:
    """Empty if a class is lacking, since matching the rest would erase disease."""
    needed = np.flatnonzero(prevalence).tolist()
    if not set(needed) <= classes.keys():
        return []
    return [classes[label]._replace(share=float(prevalence[label])) for label in needed]
