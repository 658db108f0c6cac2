"""What a peer's user writes: a Dataset, a timm model, a training loop and a score.

It imports nothing of fedcxr. The job is the JSON in PEER_JOB, and the benchmark follows its log.
"""

import csv
import json
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

JOB = json.loads(os.environ["PEER_JOB"])
SITES = list(JOB["sites"])
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
torch.set_num_threads(JOB["threads"])
torch.backends.cudnn.benchmark = True


class Films(Dataset):
    def __init__(self, site: str, split: str) -> None:
        with Path(JOB["sites"][site]).open() as table:
            self.rows = [row for row in csv.DictReader(table) if row["split"] == split]
        changes = [
            transforms.RandomHorizontalFlip(),
            transforms.RandomAffine(
                4, (0.025, 0.03), (0.95, 1.16), interpolation=transforms.InterpolationMode.BILINEAR
            ),
            transforms.ColorJitter(brightness=0.1, contrast=0.2),
        ]
        self.transform = transforms.Compose(
            [
                transforms.Resize((JOB["size"], JOB["size"])),
                *(changes if split == "train" else []),
                transforms.ToTensor(),
                transforms.Normalize(0.449, 0.226),
            ]
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = self.rows[index]
        with Image.open(row["image"]) as image:
            return self.transform(image.convert("L")), JOB["classes"].index(row["label"])


class Model(nn.Module):
    """timm's classifier, or with `same_layers` fedcxr's: a linear one on the last three stages."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        torch.manual_seed(JOB["seed"])
        classes, stages = len(JOB["classes"]), JOB["same_layers"]
        self.body = timm.create_model(JOB["encoder"], pretrained, in_chans=1, features_only=stages)
        if stages:
            self.head = nn.Linear(sum(self.body.feature_info.channels()[-3:]), classes)
        else:
            self.body.reset_classifier(classes)  # `num_classes` would start it far too large.
        tensors = list(self.body.parameters())
        for tensor in tensors[: round(len(tensors) * (1 - JOB["unfrozen"]))]:
            tensor.requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not JOB["same_layers"]:
            return self.body(images)
        return self.head(torch.cat([stage.mean((2, 3)) for stage in self.body(images)[-3:]], 1))


@cache
def _kept_model() -> nn.Module:
    return Model().to(DEVICE, memory_format=torch.channels_last)


def holding(weights: dict[str, torch.Tensor]) -> nn.Module:
    _kept_model().load_state_dict(weights)
    return _kept_model()


@cache
def loader(site: str, split: str) -> DataLoader:
    """A round is `steps` batches, or without them an epoch."""
    films, batch, workers = Films(site, split), JOB["batch_size"], JOB["loader_workers"]
    sampler = None
    if split == "train":
        sampler = RandomSampler(films, num_samples=JOB["steps"] and JOB["steps"] * batch)
    return DataLoader(
        films,
        batch,
        sampler=sampler,
        drop_last=split == "train",
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=ON_GPU,
    )


def train(model: nn.Module, site: str, number: int) -> int:
    """Round `number`. Returns the site's weight in the average."""
    batches, started = loader(site, "train"), time.time()
    torch.manual_seed(hash((JOB["seed"], SITES.index(site), number)))
    model.train()
    for part in model.modules():
        if JOB["frozen_batch_norm"] and isinstance(part, nn.BatchNorm2d):
            part.eval()
    trained = [tensor for tensor in model.parameters() if tensor.requires_grad]
    optimiser = torch.optim.AdamW(trained, JOB["learning_rate"], weight_decay=1e-4, fused=True)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=ON_GPU)
    for images, labels in batches:
        with torch.autocast(DEVICE.type, torch.float16, enabled=ON_GPU):
            logits = model(_placed(images))
            loss = nn.functional.cross_entropy(logits, labels.to(DEVICE, non_blocking=True))
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
    _log(site, number, "train", started, loss=loss.item())
    return len(batches.dataset)


@torch.inference_mode()
def score(model: nn.Module, site: str, number: int) -> float:
    """The validation AUROC after `number` rounds. After the last, the test films are scored too."""
    model.eval()
    aurocs = {}
    for split in ("validation", "test") if number == JOB["rounds"] else ("validation",):
        started = time.time()
        if batches := [(model(_placed(x)).cpu(), y) for x, y in loader(site, split)]:
            logits, labels = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
            margins = logits[:, 1] - logits[:, 0]
            pairs = np.sign(margins[labels == 1, None] - margins[labels == 0])
            aurocs[split] = float(np.nan_to_num(pairs).mean() + 1) / 2
            _log(site, number, split, started, auroc=aurocs[split])
    return aurocs.get("validation", 0.5)


def _placed(images: torch.Tensor) -> torch.Tensor:
    return images.to(DEVICE, non_blocking=True, memory_format=torch.channels_last)


def _log(site: str, number: int, split: str, started: float, **figures: float) -> None:
    line = {"site": site, "round": number, "split": split, "start": started, "end": time.time()}
    with Path(JOB["log"]).open("a") as log:
        log.write(json.dumps(line | figures) + "\n")
