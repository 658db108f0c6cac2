import os

import numpy as np
import onnx
import pytest

import fedcxr
from fedcxr.config.model import Volume
from fedcxr_site.export_graphs import OPSET, scan_preprocessing
from tests.ct.scans import nifti, read, units, windowed
from tests.data.films import save

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before it loads
import onnxruntime


def feed(scan, is_hounsfield=True):
    return {"scan": scan.astype(np.float32), "is_hounsfield": np.array(is_hounsfield)}


@pytest.mark.parametrize("shape", [(3, 20, 50), (9, 32, 32), (23, 70, 41)])
def test_the_graph_prepares_a_scan_as_the_reader_does(tmp_path, shape):
    volume, scan = Volume(depth=6), units(shape=shape)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(
        scan_preprocessing(32, volume), ir_version=8, opset_imports=opsets
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    nifti(scan).to_filename(tmp_path / "scan.nii")
    for index, level in enumerate(windowed(scan).astype(np.uint8)):
        save(tmp_path / f"pictures/{index}.png", level)
    for name, inputs in {"scan.nii": feed(scan), "pictures": feed(windowed(scan), False)}.items():
        pixels, is_readable = session.run(None, inputs)
        errors = np.abs(pixels - read(tmp_path / name, volume))
        assert is_readable and errors.max() <= 1 and errors.mean() < 0.01
    for unreadable in (np.zeros(shape), np.where(scan == scan.max(), np.nan, scan)):
        assert not session.run(None, feed(unreadable))[1]


def test_an_exported_model_agrees_with_predict(run, tmp_path):
    session = onnxruntime.InferenceSession(fedcxr.export(run, site="centre-0"))
    scan = units(5, (7, 48, 40))
    scan[:2, 8:40, 8:32] = -200
    nifti(scan).to_filename(tmp_path / "scan.nii")
    predicted = fedcxr.predict(run, tmp_path / "scan.nii", site="centre-0").filter(like="p_")
    (exported,) = session.run(["probabilities"], feed(scan))
    np.testing.assert_allclose(np.log(exported), np.log(predicted.values[0]), atol=1e-3)
