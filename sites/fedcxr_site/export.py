"""A stored model as one ONNX graph: preprocessing, network and answer, joined end to end."""

import json
import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from fedcxr.bundle import Bundle, Profile
from fedcxr.models.network import Network
from fedcxr_site import export_graphs
from fedcxr_site.export_graphs import OPSET
from fedcxr_site.prediction import open_model


class _Traced(nn.Module):
    """The network for one film or scan, with plain tensors in and out."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(pixels[None, None] / 255)
        masks = () if outputs.mask_logits is None else (outputs.mask_logits[0, 0].sigmoid(),)
        return outputs.logits[0], *masks


def to_onnx(bundle: Bundle, profile: Profile | None, site: str | None) -> bytes:
    classes = bundle.task.classes
    healthy, threshold = (profile.healthy, profile.threshold) if profile else (None, None)
    size, volume = bundle.architecture.image_size, bundle.architecture.volume
    preprocessing = (
        export_graphs.scan_preprocessing(size, volume)
        if volume
        else export_graphs.film_preprocessing(size)
    )
    answer = export_graphs.answer(len(classes), healthy, threshold)
    model = _network(bundle, profile)
    _enclose(model.graph, preprocessing, answer)

    about = {"classes": json.dumps(classes), "model_digest": bundle.digest()}
    if profile and site:
        prevalence = dict(zip(classes, profile.prevalence.tolist(), strict=True))
        about |= {"site": site, "prevalence": json.dumps(prevalence)}
    if healthy is not None:
        about |= {"healthy_class": classes[healthy], "threshold": json.dumps(threshold)}
    onnx.helper.set_model_props(model, about)
    model.producer_name, model.producer_version = "fedcxr", ""
    model.doc_string = "Research software, not a medical device."
    onnx.checker.check_model(model)
    content: bytes = model.SerializeToString()
    return content


def _network(bundle: Bundle, profile: Profile | None) -> onnx.ModelProto:
    """From `pixels`, 0 to 255, to `logits`, and to `mask` if the model draws one."""
    network = open_model(bundle, profile).network.cpu()
    # The exporter warns of its own internals, which a user can do nothing about.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Traced(network).eval(),
            (torch.zeros(bundle.architecture.input_shape),),
            input_names=["pixels"],
            output_names=["logits", *["mask"] * bundle.architecture.segmentation],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    return model


def _enclose(graph: onnx.GraphProto, before: onnx.GraphProto, after: onnx.GraphProto) -> None:
    """Put `graph` between the two, in place. Their values meet by name."""
    nodes = [*before.node, *graph.node, *after.node]
    outputs = [*after.output, *graph.output[1:]]
    for field in ("node", "input", "output"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.input.extend(before.input)
    graph.output.extend(outputs)
    graph.initializer.extend([*before.initializer, *after.initializer])
