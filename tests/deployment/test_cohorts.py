"""The three tuberculosis cohorts, over TLS, with the default pretrained encoder."""

import pytest

from tests.runs import digest, profiles


@pytest.mark.slow
def test_real_hospitals_train_the_simulations_model(deploy, real_data):
    names = ("shenzhen", "montgomery", "delhi")
    tables = {name: {"data": str(real_data / "cohorts" / name / "manifest.csv")} for name in names}
    deployment = deploy(
        {
            "task": {"classes": ["normal", "tuberculosis"]},
            "sites": tables,
            "selection": {"method": "last"},  # so that the rounds, too, must agree
            "simulation": {"workers": 0, "threads": 1},
        }
    )
    proxy, url = deployment.proxy()
    sites = [deployment.site("delhi", HTTPS_PROXY=url), *map(deployment.site, names[:2])]
    for process in (deployment.server(), *sites):
        process.ends()
    assert f"CONNECT 127.0.0.1:{deployment.port}" in proxy.log

    simulated = deployment.simulated()
    assert digest(deployment.run) == digest(simulated)
    assert deployment.summary() == simulated.summary
    assert simulated.summary["mean_test_auroc"] > 0.8
    for name in names:
        assert profiles(deployment.kit(name) / "runs/latest").items() <= profiles(simulated).items()
