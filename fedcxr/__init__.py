"""Federated training of chest X-ray models. Research software, not a medical device."""

import importlib
from typing import TYPE_CHECKING, Any

from fedcxr.errors import FedcxrError

if TYPE_CHECKING:
    from fedcxr.api.adapt import adapt
    from fedcxr.api.check import check
    from fedcxr.api.export import export
    from fedcxr.api.predict import predict
    from fedcxr.api.provision import provision
    from fedcxr.api.report import report
    from fedcxr.api.simulate import simulate
    from fedcxr.api.study_compare import study_compare
    from fedcxr.api.study_transfer import study_transfer

__all__ = [
    "FedcxrError",
    "adapt",
    "check",
    "export",
    "predict",
    "provision",
    "report",
    "simulate",
    "study_compare",
    "study_transfer",
]


def __getattr__(name: str) -> Any:
    """Each job is imported on first use, so that a server never loads a site's code."""
    if name not in __all__:
        raise AttributeError(f"module 'fedcxr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedcxr.api.{name}"), name)
