"""Predicted masks and attention, as PNG files at the model's own resolution."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fedcxr_site.data.loading import Films
from fedcxr_site.runner import Runner

_TINT = (1.0, 0.55, 0.0)


def write_pictures(
    runner: Runner, films: Films, masks: Path | None, overlays: Path | None
) -> dict[str, list[str]]:
    """The files written, one for each film, under the keys `mask` and `overlay`."""
    stems = _stems(films.names)
    folders = {kind: at for kind, at in {"mask": masks, "overlay": overlays}.items() if at}
    files = {kind: [at / f"{stem}.{kind}.png" for stem in stems] for kind, at in folders.items()}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    for rows, outputs in runner.outputs(films.images, np.arange(len(stems))):
        assert outputs.mask_logits is not None and outputs.attention is not None
        images = runner.tensor(films.images, rows)
        attention = functional.interpolate(outputs.attention, images.shape[-2:], mode="bilinear")
        tint = torch.tensor(_TINT, device=runner.device).view(1, 3, 1, 1)
        pictures = {
            "mask": (outputs.mask_logits > 0).float(),
            "overlay": torch.lerp(images, tint, 0.45 * attention[: len(rows)]),
        }
        for kind, paths in files.items():
            for row, picture in zip(rows, pictures[kind], strict=False):
                _save(picture, paths[row])
    return {kind: [str(path) for path in paths] for kind, paths in files.items()}


def _stems(names: Sequence[str]) -> list[str]:
    """Flat, harmless file names, numbered if two films would share one."""
    stems = [re.sub(r"[^\w.-]+", "_", name).strip("._")[-120:] for name in names]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}_{stem}" for number, stem in enumerate(stems, 1)]


def _save(picture: Tensor, path: Path) -> None:
    pixels = (picture * 255).round().byte().permute(1, 2, 0).squeeze(2)
    Image.fromarray(pixels.cpu().numpy()).save(path)
