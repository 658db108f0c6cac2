"""On the real tuberculosis cohorts, with the default pretrained encoder."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedcxr
from fedcxr.config.loading import load_config
from fedcxr.methods.standardisation import floored, own_variance
from fedcxr.protocol import Described, Join
from fedcxr_site.data.loading import load_site_data
from fedcxr_site.runner import Runner


def membership_aurocs(summary, features, labels, is_member):
    """How well the share of a film that lies in the released span tells members from others."""
    residuals = features - np.stack([summary.classes[label].mean for label in labels.tolist()])
    spans = summary.directions, np.vstack([summary.directions, summary.nuisance.directions])
    whitenings = 1, np.sqrt(floored(summary.variance)), np.sqrt(own_variance(summary) + 1e-9)
    for span in spans:
        for scale in whitenings:
            basis, films = np.linalg.qr((span / scale).T)[0], residuals / scale
            share = np.square(films @ basis).sum(1) / np.square(films).sum(1)
            yield roc_auc_score(is_member, share)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 10))]
)
def test_the_warm_start_is_useful_and_hides_who_took_part(real_data, wiretap, tmp_path, seed):
    names = "shenzhen", "montgomery", "delhi"
    sites = {name: {"data": real_data / "cohorts" / name / "manifest.csv"} for name in names}
    settings = {"task": {"classes": ["normal", "tuberculosis"]}, "sites": sites, "seed": seed}
    settings |= {"rounds": 0, "simulation": {"workers": 0}}
    assert fedcxr.simulate(settings, out=tmp_path / "run").summary["mean_test_auroc"] > 0.85

    config = load_config(settings)
    runner = Runner(config.model, 2)
    runner.network.load(next(ask.weights for ask, _ in wiretap if isinstance(ask, Join)))
    released = {
        ask.site: reply.summary
        for ask, reply in wiretap
        if isinstance(reply, Described) and reply.summary
    }
    for name, site in config.sites.items():
        data = load_site_data(
            site,
            classes=config.task.classes,
            labels="train",
            size=224,
            split=config.split,
            seed=seed,
            threads=2,
            masks=False,
        )
        features = runner.pooled(data.images, np.arange(len(data.labels)))
        aurocs = membership_aurocs(released[name], features, data.labels, data.splits == "train")
        print(name, worst := max(aurocs))
        assert worst <= 0.75
