import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import fedcxr
from fedcxr.protocol import Finish
from fedcxr_site.site import Site
from tests.deployment.harness import accepts, free_port
from tests.runs import rounds

AWKWARD = 'St "Mary\\s" {x}'


def test_a_simulation_exports_its_rounds_and_names_stay_text(config_for, tmp_path, monkeypatch):
    config, port, scraped, answer = config_for("north", "west"), free_port(), [], Site.answer
    config["sites"][AWKWARD] = config["sites"].pop("west")

    def scrape_at_the_end(site, request):
        if isinstance(request, Finish) and not scraped:
            scraped.append(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text)
        return answer(site, request)

    monkeypatch.setattr(Site, "answer", scrape_at_the_end)
    run = fedcxr.simulate(config, out=tmp_path / "run", metrics_port=port)
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scraped[0])
        for sample in family.samples
    }
    last = rounds(run)[-1]
    assert values["fedcxr_round_duration_seconds_count",] == 3
    assert values["fedcxr_phase", "finishing"] == 1
    assert values["fedcxr_training_loss", AWKWARD] == pytest.approx(last["training_loss"][AWKWARD])
    assert values["fedcxr_validation_auroc", "north"] == last["validation"]["north"]["auroc"]
    assert not accepts(port)
