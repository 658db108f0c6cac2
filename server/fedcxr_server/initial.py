"""The weights that a run starts from. The only download in fedcxr happens here."""

import logging
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from fedcxr.config.model import COMPACT
from fedcxr.config.run import Config
from fedcxr.errors import ConfigError
from fedcxr.models.encoder import Encoder
from fedcxr.models.network import Network
from fedcxr.models.roles import assign_roles
from fedcxr.models.threads import torch_threads
from fedcxr.randomness import derive_seed
from fedcxr_server.state import Start

# timm warns that the classifier, which we leave out, was not loaded.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

_FINDER_WEIGHT = 1.0
_SETTLING_PIXELS = 2**18


def build_start(config: Config) -> Start:
    # Simulated sites are starting on the other cores, and threads that wait for one spin.
    with torch_threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(config.seed, "initial weights"))
        network = Network(config.model, len(config.task.classes), _encoder(config))
        statistics_move = config.rounds and config.training.batch_norm != "frozen"
        if config.model.weights == "none" and statistics_move:
            _settle_batch_norms(network)
    nn.init.zeros_(network.head.weight)
    nn.init.zeros_(network.head.bias)
    if config.model.finder and (painted := config.opacities):
        # Fixed, since the warm start comes before the finder has learnt anything to weigh.
        for name, sign in ((painted.diseased, 1), (painted.healthy, -1)):
            network.head.weight.data[config.task.classes.index(name), -1] = sign * _FINDER_WEIGHT
    roles = assign_roles(network, config.training)
    return Start(weights=network.tensors(), shared=roles.shared, parameters=roles.shared_parameters)


def _settle_batch_norms(network: Network) -> None:
    """On cloudy noise, whose statistics are roughly a film's.

    Under their first statistics, features are a thousand times smaller than after one round, and
    the standardisation that was fitted to them would magnify every later logit as much.
    """
    size = network.architecture.image_size
    count = max(4, _SETTLING_PIXELS // size**2)
    clouds = [
        functional.interpolate(torch.randn(count, 1, grain, grain), size, mode="bilinear")
        / grain**0.7
        for grain in (2, 4, 8, 16, 32)
    ]
    images = (0.5 + 0.3 * torch.stack(clouds).sum(0)).clamp(0, 1)
    for part in filter(None, (network.encoder, network.finder)):
        torch.optim.swa_utils.update_bn([images], part)


def _encoder(config: Config) -> Encoder:
    model = config.model
    if model.weights == "none":
        return Encoder(model)
    if model.encoder == COMPACT:
        raise ConfigError("The compact encoder has no pretrained weights. Set `weights: none`.")
    if isinstance(model.weights, Path):
        return _from_file(config, model.weights)
    try:
        return _download(config)
    except ConfigError:
        raise
    except Exception as error:  # The hub's errors share no base class.
        raise ConfigError(
            f"Could not get pretrained weights for {model.encoder}: {_first_line(error)} "
            "Set `model.weights` to a file of timm weights, or to `none` to train from scratch."
        ) from None


def _download(config: Config) -> Encoder:
    """Weights that were downloaded before are used without asking the hub anything."""
    import huggingface_hub
    import timm

    name = config.model.encoder
    published = timm.models.get_pretrained_cfg(name) if name in _timm_names() else None
    if published and published.hf_hub_id:
        cached = huggingface_hub.try_to_load_from_cache(published.hf_hub_id, "model.safetensors")
        if isinstance(cached, str):
            return Encoder(config.model, pretrained=True, pretrained_cfg_overlay={"file": cached})
    return Encoder(config.model, pretrained=True)


def _timm_names() -> set[str]:
    import timm

    tagged = timm.list_pretrained()
    return {*tagged, *(name.partition(".")[0] for name in tagged)}


def _from_file(config: Config, path: Path) -> Encoder:
    if not path.is_file():
        raise ConfigError(f"`model.weights`: there is no file {path}.")
    with torch.random.fork_rng(devices=[]):
        untrained = Encoder(config.model).state_dict()
    try:
        encoder = Encoder(config.model, pretrained=True, pretrained_cfg_overlay={"file": str(path)})
        # timm loads feature extractors leniently; a tensor still at its random start was missed.
        for name, tensor in encoder.named_parameters():
            if tensor.dim() > 1 and torch.equal(tensor, untrained[name]):
                raise ValueError(f"it has no tensor {name.removeprefix('body.')}.")
    except Exception as error:
        raise ConfigError(
            f"{path} does not hold timm weights for {config.model.encoder}: {_first_line(error)} "
            "Name the encoder that they were saved from."
        ) from None
    return encoder


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0][:200].rstrip(".") + "."
