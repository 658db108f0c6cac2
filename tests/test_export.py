import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

import fedcxr
from fedcxr import FedcxrError
from fedcxr.bundle import Bundle, Profile, profile_path
from fedcxr.cli import main
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from fedcxr_site.data.decoding import decode_film
from fedcxr_site.export_graphs import OPSET, answer, film_preprocessing
from tests.runs import TINY_BATCH_NORM, read_table

# Left alone, ONNX Runtime sends usage reports. This must be set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

ROOT = Path(__file__).parents[1]
SITE = "../St. Mary's"
WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, fedcxr=None)\n"  # importing them fails


def session_of(graph):
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )
    return onnxruntime.InferenceSession(model.SerializeToString())


def score_as_documented(model, paths):
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1]
    program = WITHOUT_TORCH + script
    lines = subprocess.check_output([sys.executable, "-c", program, model, *paths], text=True)
    return pd.json_normalize([json.loads(line) for line in lines.splitlines()])


def largest_difference(scored, predicted):
    ours = scored.filter(like="probabilities.").rename(columns=lambda name: f"p_{name[14:]}")
    assert list(ours) == list(predicted.filter(like="p_"))
    return np.abs(ours.values - predicted[list(ours)].values).max()


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    north = write_site(folder / "north", Hospital(films=70, prevalence=0.5), 64)
    south = write_site(folder / "south", Hospital(films=60, prevalence=0.4, gamma=1.5), 64)
    return {
        "task": {"classes": list(CLASSES)},
        "sites": {"north": {"data": str(north)}, SITE: {"data": str(south)}},
        "model": {"encoder": "compact", "image_size": 40},
        "rounds": 0,
        "evaluation": {"local_baseline": False},
        "simulation": {"workers": 0, "threads": 1},
    }


@pytest.fixture(scope="module")
def films(config, tmp_path_factory):
    """Smaller and larger than the model's input, in 8 and 16 bits, in colour, and turned."""
    folder = tmp_path_factory.mktemp("films")
    sources = [Image.open(path) for path in read_table(config["sites"][SITE]["data"]).image[:12]]
    for number, image in enumerate(sources[:8]):
        image.resize((25 + 61 * number, 31 + 47 * number)).save(folder / f"{number}.png")
    Image.fromarray(np.uint16(sources[8]) * 16 + 900).save(folder / "deep.png")
    Image.fromarray(np.float32(sources[9]) / 7 - 3).save(folder / "float.tif")
    sources[10].convert("RGB").save(folder / "colour.jpg")
    turned = Image.Exif()
    turned[0x0112] = 6
    sources[11].rotate(90).save(folder / "turned.jpg", exif=turned)
    return folder


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    masks = {"model.segmentation": True, "rounds": 1, "training.local_steps": 2}
    return fedcxr.simulate(config, overrides=masks, out=tmp_path_factory.mktemp("run")).path


def test_the_documented_script_gives_what_predict_gives(run, films, tmp_path):
    chances = np.sort(fedcxr.predict(run, films, site=SITE).p_opacity)
    threshold, path = float(chances[5:7].mean()), profile_path(run, SITE)
    Profile.load(path).replace(healthy=0, threshold=threshold).save(path)
    predicted = fedcxr.predict(run, films, site=SITE, masks=tmp_path)

    assert main(["export", str(run), "--site", SITE]) == 0
    (model,) = run.glob("model-*.onnx")
    scored = score_as_documented(model, [films / name for name in predicted.image])
    assert len(scored) == 12
    assert largest_difference(scored, predicted) < 1e-4
    assert list(scored.flagged) == list(predicted.p_opacity >= threshold)
    assert scored.flagged.sum() == 6
    assert largest_difference(scored, fedcxr.predict(run, films, site="north")) > 1e-2

    session = onnxruntime.InferenceSession(model)
    about = session.get_modelmeta().custom_metadata_map
    assert (about["site"], about["healthy_class"]) == (SITE, "clear")
    assert float(about["threshold"]) == threshold
    assert about["model_digest"] == Bundle.load(run).digest()
    assert str(ROOT).encode() not in model.read_bytes()

    film = np.float32(Image.open(films / predicted.image[3]))
    (mask,) = session.run(["mask"], {"film": film})
    drawn = np.asarray(Image.open(tmp_path / predicted["mask"][3])) > 0
    assert np.mean((mask > 0.5) == drawn) > 0.995

    film[0, 0] = np.nan
    for unusable in (film, np.full((50, 70), 9, np.float32)):
        probabilities, flagged = session.run(["probabilities", "flagged"], {"film": unusable})
        assert np.isnan(probabilities).all() and flagged


def test_a_timm_model_that_needs_no_profile_exports_without_one(config, films, tmp_path):
    overrides = TINY_BATCH_NORM | {"site_standardisation": False}
    run = fedcxr.simulate(config, overrides=overrides, out=tmp_path / "run")
    model, predicted = fedcxr.export(run), fedcxr.predict(run, films)
    assert model == run.path / "model.onnx"
    scored = score_as_documented(model, [films / name for name in predicted.image])
    assert largest_difference(scored, predicted) < 1e-4
    assert predicted.p_opacity.std() > 0.01
    assert scored.flagged.isna().all()


def test_a_finder_and_a_refitted_profile_are_exported(config, films, tmp_path):
    sites = {"north": config["sites"]["north"]}
    sites["south"] = config["sites"][SITE] | {"labels": "none", "prevalence": "like-others"}
    finder = {"model.finder": True, "rounds": 2, "training.local_steps": 3, "sites": sites}
    finder |= {"training.finder_learning_rate": 3e-3, "training.batch_norm": "frozen"}
    run = fedcxr.simulate(config, overrides=TINY_BATCH_NORM | finder, out=tmp_path / "run")
    predicted = fedcxr.predict(run, films, site="south")
    model = fedcxr.export(run, site="south")
    scored = score_as_documented(model, [films / name for name in predicted.image])
    assert largest_difference(scored, predicted) < 1e-4
    assert list(scored.flagged) == list(predicted.flagged)

    path = profile_path(run.path, "south")
    profile = Profile.load(path)
    profile.tensors["head.weight"][:, -1] = 0  # The finder's verdict had a say in that.
    profile.save(path)
    assert largest_difference(scored, fedcxr.predict(run, films, site="south")) > 1e-3


def test_a_profile_is_never_guessed_and_no_other_file_is_written_over(run, tmp_path):
    with pytest.raises(FedcxrError, match="--site takes"):
        fedcxr.export(run, out=tmp_path / "model.onnx")
    with pytest.raises(FedcxrError, match="fedcxr adapt"):
        fedcxr.export(run, site="east", out=tmp_path / "model.onnx")
    with pytest.raises(FedcxrError, match=r"ends in \.onnx"):
        fedcxr.export(run, site="north", out=run / "model.safetensors")
    with pytest.raises(FedcxrError, match="finished run"):
        fedcxr.export(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [32, 97, 224])
def test_the_graph_reads_a_film_to_the_same_grey_levels(size, tmp_path):
    random, session = np.random.default_rng(size), session_of(film_preprocessing(size))
    for shape in [(size, size), (2 * size, size), (1, 9), *random.integers(8, 700, (12, 2))]:
        grey = random.integers(0, random.choice([4, 256, 65536]), shape, dtype=np.uint16)
        Image.fromarray(grey).save(tmp_path / "film.tif")
        pixels, is_readable = session.run(None, {"film": np.float32(grey)})
        assert is_readable
        # A sum that falls exactly between two floats may round either way.
        assert np.abs(pixels - decode_film(tmp_path / "film.tif", size).pixels).sum() <= 1


def test_any_finding_counts_towards_the_flag():
    session = session_of(answer(classes=3, healthy=1, threshold=0.3))
    for chances, expected in ([0.2, 0.6, 0.2], True), ([0.1, 0.8, 0.1], False):
        inputs = {"logits": np.log(np.float32(chances)), "is_readable": np.array(True)}
        probabilities, flagged = session.run(None, inputs)
        assert probabilities == pytest.approx(chances) and flagged == expected


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["mobilenetv3_small_100", "efficientnet_b0"])
def test_pretrained_models_agree_on_real_films(encoder, real_data, tmp_path):
    cohort = real_data / "cohorts" / "montgomery"
    config = {
        "task": {"classes": ["normal", "tuberculosis"]},
        "sites": {"montgomery": {"data": str(cohort / "manifest.csv")}},
        "model": {"encoder": encoder},
        "rounds": 0,
        "nuisance_directions": False,
        "simulation": {"workers": 0},
    }
    run = fedcxr.simulate(config, out=tmp_path / "run")
    films = shutil.copytree(cohort / "images", tmp_path / "films", copy_function=shutil.copyfile)
    films.chmod(0o700)
    shutil.copy(real_data / "hospital-files" / "00000001_000.png", films)
    predicted = fedcxr.predict(run, films)
    scored = score_as_documented(fedcxr.export(run), [films / name for name in predicted.image])
    difference = largest_difference(scored, predicted)
    print(f"{encoder}: {len(scored)} films, largest difference {difference:.1e}")
    assert difference < 1e-4
