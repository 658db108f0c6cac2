"""Which tensors are trained, which of those travel, and which stay at a site."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedcxr.config.methods import Training
from fedcxr.models.network import Network


@dataclass(frozen=True)
class Roles:
    trained: tuple[str, ...]  # parameters that get gradients
    shared: tuple[str, ...]  # parameters and statistics that the server aggregates
    local: tuple[str, ...]  # those that each site keeps

    @property
    def shared_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.trained if name not in self.local)


def batch_norms(network: nn.Module) -> dict[str, nn.Module]:
    return {name: part for name, part in network.named_modules() if isinstance(part, _BatchNorm)}


def running_statistics(norms: Iterable[str]) -> list[str]:
    return [f"{norm}.running_{moment}" for norm in norms for moment in ("mean", "var")]


def assign_roles(network: Network, settings: Training) -> Roles:
    """`frozen` BatchNorm keeps its statistics; its scale and shift train like any parameter."""
    names = [name for name, _ in network.named_parameters()]
    frozen = set()
    for prefix in ("encoder.", "finder.encoder."):
        encoder = [name for name in names if name.startswith(prefix)]
        frozen |= set(encoder[: round(len(encoder) * (1 - settings.unfrozen))])
    trained = [
        name
        for name in names
        if name not in frozen and (settings.fine_tune or name.startswith("finder."))
    ]
    norms = batch_norms(network) if settings.batch_norm != "frozen" else {}
    moving = trained + running_statistics(norms)
    local = []
    if settings.batch_norm == "per-site":
        local = [name for name in moving if name.rpartition(".")[0] in norms]
    return Roles(tuple(trained), tuple(name for name in moving if name not in local), tuple(local))
