"""FairCXRnet's segmentation decoder, and the attention that it guides."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fedcxr.models.compact import separable_block

STAGES = 4
_WIDTH = 24


class Decoder(nn.Module):
    def __init__(self, channels: Sequence[int]) -> None:
        """`channels` are those of the encoder's last STAGES maps, from fine to coarse."""
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, _WIDTH, 1, bias=False), nn.GroupNorm(4, _WIDTH))
            for inputs in channels
        )
        self.blocks = nn.ModuleList(separable_block(_WIDTH, _WIDTH) for _ in channels)
        self.output = nn.Conv2d(_WIDTH, 2, 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Mask logits and attention, both (films, 1, height, width) at the finest map's size."""
        decoded = None
        for stage, lateral, block in reversed(
            [*zip(maps, self.laterals, self.blocks, strict=True)]
        ):
            merged = lateral(stage)
            if decoded is not None:
                merged = merged + functional.interpolate(decoded, stage.shape[-2:], mode="bilinear")
            decoded = block(merged)
        mask, correction = self.output(decoded).float().chunk(2, dim=1)
        # Still the paper's sigmoid of a 1×1 convolution, but one that starts out as the mask.
        return mask, (mask + correction).sigmoid()
