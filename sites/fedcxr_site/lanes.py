"""Giving each core batches of its own. Sharing one, they would wait at every layer."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from fedcxr.models.threads import torch_threads
from fedcxr.records import Array

_MAX_LANES = 8  # Each holds a batch's feature maps.


def in_lanes(encode: Callable[[Tensor], Array], batches: Iterable[Tensor]) -> list[Array]:
    """`encode` of each batch, in order, on as many cores as torch has threads."""
    threads = torch.get_num_threads()
    if (lanes := min(threads, _MAX_LANES)) == 1:
        return list(map(encode, batches))
    encoded, begun = [], deque[Future[Array]]()
    with torch_threads(max(1, threads // _MAX_LANES)), ThreadPoolExecutor(lanes) as pool:
        for batch in batches:  # Not `pool.map`, which would make them all at once.
            begun.append(pool.submit(encode, batch))
            if len(begun) > lanes:
                encoded.append(begun.popleft().result())
        return encoded + [future.result() for future in begun]
