import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from fedcxr.config.loading import load_config
from fedcxr.config.model import Architecture
from fedcxr.errors import ConfigError
from fedcxr.models.network import Network
from fedcxr.models.separable import make_separable
from fedcxr_server.initial import build_start
from fedcxr_server.state import Start


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def start(**model):
    return build_start(
        load_config({"task": {"classes": ["a", "b"]}, "sites": {"s": {}}, "model": model})
    )


@pytest.mark.parametrize(
    ("encoder", "pixels"),
    [
        ("mobilenetv2_100", 64),
        ("efficientnet_b0", 64),
        ("resnet50", 64),
        ("densenet201", 64),
        ("mobilevit_xxs", 64),
        ("test_vit", 64),
        ("swin_tiny_patch4_window7_224", 64),
        ("convit_tiny", 64),
    ],
)
def test_an_encoder_survives_the_trip_to_a_site(encoder, pixels):
    architecture = Architecture(encoder=encoder, image_size=pixels, segmentation=True)
    sent, received = Network(architecture, 3).eval(), Network(architecture, 3).eval()
    wire = Start(weights=sent.tensors(), shared=(), parameters=()).to_bytes()
    received.load(Start.from_bytes(wire).weights)
    films = torch.rand(2, 1, pixels, pixels)
    with torch.no_grad():
        outputs = received(films)
        assert torch.equal(outputs.logits, sent(films).logits)
    assert outputs.logits.shape == (2, 3) and outputs.mask_logits.shape == films.shape


def test_the_compact_network_is_within_the_papers_size():
    assert size(Network(Architecture(encoder="compact", segmentation=True), 4)) <= 200_000


def test_separable_densenet_has_no_full_convolution_but_its_stem():
    network = Network(Architecture(encoder="densenet201", image_size=64, separable=True), 2)
    convolutions = [part for part in network.modules() if isinstance(part, torch.nn.Conv2d)]
    assert [c.in_channels for c in convolutions if c.groups == 1 and c.kernel_size != (1, 1)] == [1]


def test_a_convolution_that_is_separable_is_kept_exactly():
    full = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3, stride=2, padding=1))
    full[0].weight.data = torch.randn(5, 3, 1, 1) * torch.randn(1, 3, 3, 3)
    films, before = torch.randn(2, 3, 8, 8), size(full)
    expected = full(films)
    make_separable(full)
    torch.testing.assert_close(full(films), expected, atol=1e-4, rtol=1e-4)
    assert size(full) < before / 2


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_local_weights_are_loaded_and_wrong_ones_refused(tmp_path, suffix):
    published, path = timm.create_model("test_efficientnet").state_dict(), tmp_path / f"w{suffix}"
    (torch.save if suffix == ".pt" else safetensors.torch.save_file)(published, path)
    weights = start(encoder="test_efficientnet", weights=path, image_size=32).weights
    grey_stem = published["conv_stem.weight"].sum(1, keepdim=True)
    np.testing.assert_allclose(weights["encoder.body.conv_stem.weight"], grey_stem)
    for other in ("test_resnet", "mobilenetv3_small_100"):
        with pytest.raises(ConfigError, match=f"does not hold timm weights for {other}"):
            start(encoder=other, weights=path, image_size=32)


def test_a_misspelt_encoder_gets_the_nearest_name():
    with pytest.raises(ConfigError, match="did you mean 'resnet50'"):
        start(encoder="resnet-50")
