"""A batch of scans through a 2D encoder, holding the activations of one chunk of slices at most.

The backward pass runs each chunk forward again (Chen et al. 2016). Gradients are those of the whole
batch at once, except that BatchNorm, unless it is frozen, takes its statistics from each chunk.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def embed_slices(
    embed: Callable[[Tensor], Tensor], encoder: nn.Module, scans: Tensor, chunk: int
) -> Tensor:
    """(scans, 1, depth, size, size) to (scans, depth, features). `embed` runs `encoder`."""
    depth, slices = scans.shape[2], scans.transpose(1, 2).flatten(0, 1)
    # An exported graph would hold a copy of the encoder for each chunk.
    if torch.compiler.is_compiling() or len(slices) <= chunk:
        return torch.unflatten(embed(slices), 0, (-1, depth))

    def embed_some(indices: Tensor) -> Tensor:
        return embed(slices[indices])

    def contexts() -> tuple[Any, Any]:
        return nullcontext(), _statistics_kept(encoder)

    chunks = deal(len(scans), depth, chunk)
    embedded = [
        checkpoint(embed_some, indices.to(scans.device), use_reentrant=False, context_fn=contexts)
        if torch.is_grad_enabled()
        else embed_some(indices)
        for indices in chunks
    ]
    return torch.unflatten(torch.cat(embedded)[torch.cat(chunks).argsort()], 0, (-1, depth))


def deal(scans: int, depth: int, chunk: int) -> list[Tensor]:
    """Chunks of slice numbers, each spread over the scans and over the levels of the chest.

    With one patient to a chunk, BatchNorm would normalise that patient's disease away.
    """
    scan = torch.arange(scans)[:, None]
    staggered = scan * depth + (torch.arange(depth) + scan * depth // scans) % depth
    count = -(-scans * depth // chunk)
    return [staggered.flatten()[first::count] for first in range(count)]


@contextmanager
def _statistics_kept(encoder: nn.Module) -> Iterator[None]:
    """A chunk that is run again must not enter the running statistics again."""
    norms: list[Any] = [
        part for part in encoder.modules() if isinstance(part, _BatchNorm) and part.training
    ]
    before = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for norm, (momentum, count) in zip(norms, before, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, count
