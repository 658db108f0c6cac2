"""A plain pydicom + timm loop: predict_loop.py FOLDER OUT.csv"""

import csv
import sys
from pathlib import Path

import numpy as np
import pydicom
import task
import torch
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_voi_lut


def read(path: Path) -> torch.Tensor:
    film = pydicom.dcmread(path)
    shown = apply_voi_lut(apply_modality_lut(film.pixel_array, film), film).astype(np.float32)
    size = task.JOB["size"]
    small = np.array(Image.fromarray(shown).resize((size, size), Image.Resampling.BILINEAR))
    if film.PhotometricInterpretation == "MONOCHROME1":
        small = -small
    return torch.from_numpy(((small - small.min()) / np.ptp(small) - 0.449) / 0.226)[None]


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    model = task.Model(pretrained=True).to(task.DEVICE, memory_format=torch.channels_last)
    model.eval()
    paths, batch = sorted(folder.iterdir()), task.JOB["batch_size"]
    with out.open("w", newline="") as table, torch.inference_mode():
        for start in range(0, len(paths), batch):
            some = paths[start : start + batch]
            images = torch.stack([read(path) for path in some])
            chances = model(images.to(task.DEVICE, memory_format=torch.channels_last)).softmax(1)
            csv.writer(table).writerows(zip(some, chances[:, 1].tolist(), strict=True))
