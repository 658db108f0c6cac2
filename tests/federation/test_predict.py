import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedcxr
from fedcxr import FedcxrError
from fedcxr.bundle import Profile, profile_path
from fedcxr.cli import main
from tests.runs import read_table, save_table


def test_predictions_give_the_score_that_the_run_reported(simulate, tables, tmp_path):
    films = read_table(tables["north"])
    films["split"] = np.where(films.index % 3 == 0, "test", "train")
    run = simulate({"sites.north.data": save_table(films, tmp_path / "north.csv")})
    test = films[films.split == "test"]
    table, out = save_table(test, tmp_path / "test.csv"), tmp_path / "answers.csv"
    assert main(["predict", str(run.path), table, "--site", "north", "--out", str(out)]) == 0
    answers, reported = pd.read_csv(out), run.summary["sites"]["north"]["test"]
    assert list(answers) == ["image", "p_clear", "p_opacity", "prediction", "flagged"]
    assert roc_auc_score(test.label, answers.p_opacity) == pytest.approx(reported["auroc"])
    assert np.mean(answers.prediction.values == test.label.values) == reported["accuracy"]


def test_a_film_gets_the_same_answer_in_any_company(simulate, tables):
    run = simulate()
    together = fedcxr.predict(run, tables["south"], site="south")
    for row in (0, 17, 69):
        alone = fedcxr.predict(run, tables["south"].parent / together.image[row], site="south")
        assert alone.p_opacity[0] == pytest.approx(together.p_opacity[row], abs=1e-12)


def test_a_profile_is_never_guessed_nor_taken_from_another_model(simulate, tables):
    run, other = simulate({"rounds": 0}), simulate({"rounds": 0, "seed": 1})
    with pytest.raises(FedcxrError, match="--site takes north, south, west"):
        fedcxr.predict(run, tables["west"])
    with pytest.raises(FedcxrError, match="fedcxr adapt"):
        fedcxr.predict(run, tables["west"], site="east")
    shutil.copy(profile_path(other.path, "west"), profile_path(run.path, "west"))
    with pytest.raises(FedcxrError, match="another model"):
        fedcxr.predict(run, tables["west"], site="west")


def test_damaged_and_newer_files_are_named(simulate, tables):
    run = simulate({"rounds": 0})
    path = profile_path(run.path, "west")
    Profile.load(path).replace(format_version=99).save(path)
    with pytest.raises(FedcxrError, match="newer fedcxr"):
        fedcxr.predict(run, tables["west"], site="west")
    (run.path / "model.safetensors").write_bytes(b"half a file")
    with pytest.raises(FedcxrError, match=r"model\.safetensors is damaged"):
        fedcxr.predict(run, tables["west"], site="west")


def test_names_stay_text_and_a_table_is_not_overwritten(simulate, tables, tmp_path):
    name = "../<b>St. Mary's"
    run = simulate({"rounds": 0, "sites": {name: {"data": str(tables["north"])}}})
    assert profile_path(run.path, name).parent == run.path / "profiles"
    (tmp_path / "films").mkdir()
    shutil.copy(read_table(tables["north"]).image[0], tmp_path / "films" / "=1+1.png")
    fedcxr.predict(run, tmp_path / "films", site=name, out=tmp_path / "answers.csv")
    assert pd.read_csv(tmp_path / "answers.csv").image[0] == "'=1+1.png"
    with pytest.raises(FedcxrError, match="holds no predictions"):
        fedcxr.predict(run, tables["north"], out=tables["north"])


def test_a_servers_run_says_where_the_profiles_are(simulate, tables):
    run = simulate({"rounds": 0})
    shutil.rmtree(run.path / "profiles")
    with pytest.raises(fedcxr.FedcxrError, match="each keeps its own"):
        fedcxr.predict(run, tables["north"])
