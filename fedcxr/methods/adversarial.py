"""Domain-invariant feature learning (Ravin et al., DIFL) from Gaussian summaries.

A discriminator learns to tell the sites apart from draws of their summaries. The encoder is then
trained to leave it undecided on real films (the paper's equation 6, for any number of sites).
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fedcxr.aggregates import UNLABELLED, FeatureSummary
from fedcxr.methods.standardisation import own_variance, pool
from fedcxr.methods.terms import Batch, Term
from fedcxr.models.network import Outputs
from fedcxr.records import Array

_DRAWS, _STEPS, _HIDDEN = 256, 30, 64


def draw(summary: FeatureSummary, mix: Array, films: int, random: np.random.Generator) -> Array:
    """(films, features) from a site's Gaussians, its classes mixed to `mix` if it has any."""
    if UNLABELLED in summary.classes:
        means = summary.classes[UNLABELLED].mean[None]
    else:
        labels = random.choice(len(mix), films, p=mix)
        means = np.stack([summary.classes[label].mean for label in labels.tolist()])
    noise = random.standard_normal((films, len(summary.variance)), np.float32)
    along = random.standard_normal((films, len(summary.directions)), np.float32)
    drawn = means + noise * np.sqrt(own_variance(summary)) + along @ summary.directions
    return np.asarray(drawn, np.float32)


def comparable_draws(
    summaries: Mapping[str, FeatureSummary],
    prevalence: Mapping[str, Array],
    class_mix: Array,
    random: np.random.Generator,
) -> dict[str, Array]:
    """Draws that differ by site but not by case mix. Sites that lack a class cannot give any."""
    mix = np.mean([*prevalence.values()], axis=0) if prevalence else class_mix
    needed = set(np.flatnonzero(mix).tolist())
    labelled = {site: held for site, held in summaries.items() if needed <= held.classes.keys()}
    if not labelled:
        return {}
    class_means = pool([*labelled.values()], len(mix)).class_means
    draws = {site: draw(summary, mix, _DRAWS, random) for site, summary in labelled.items()}
    for site in sorted(site for site, held in summaries.items() if UNLABELLED in held.classes):
        shift = ((mix - prevalence[site]) @ class_means).astype(np.float32)
        draws[site] = draw(summaries[site], mix, _DRAWS, random) + shift
    return draws


class Confusion(Term):
    """The discriminator never sees real features: it would learn to tell them from draws."""

    def __init__(self, draws: Mapping[str, Array], device: torch.device) -> None:
        features = torch.tensor(np.concatenate([*draws.values()]), device=device)
        sites = torch.arange(len(draws), device=device).repeat_interleave(_DRAWS)
        self.discriminator = nn.Sequential(
            nn.Linear(features.shape[1], _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, len(draws))
        ).to(device)
        optimiser = torch.optim.AdamW(self.discriminator.parameters(), 1e-3, fused=True)
        for _ in range(_STEPS):
            optimiser.zero_grad()
            nn.functional.cross_entropy(self.discriminator(features), sites).backward()
            optimiser.step()
        self.discriminator.requires_grad_(False)
        self.values: list[Tensor] = []

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        surprise: Tensor = -self.discriminator(outputs.features).log_softmax(1).mean()
        self.values.append(surprise.detach())
        return surprise
