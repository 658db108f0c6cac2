"""What summary.json says of a finished run."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from fedcxr.aggregates import Aggregate
from fedcxr.bundle import FORMAT_VERSION
from fedcxr.config.run import Config
from fedcxr.protocol import Finished
from fedcxr_server.census import single_site_classes
from fedcxr_server.state import Candidate, ServerState


def summarise_run(
    config: Config, state: ServerState, chosen: Candidate, finished: Mapping[str, Finished]
) -> dict[str, Any]:
    assert state.briefing is not None
    classes = config.task.classes
    stated = {
        site: dict(zip(classes, mix.tolist(), strict=True))
        for site, mix in state.briefing.prevalence.items()
    }
    tests = [reply.test for reply in finished.values() if reply.test]
    aurocs = [test.auroc for test in tests if test.auroc is not None]
    return {
        "format_version": FORMAT_VERSION,
        "classes": list(classes),
        "encoder": config.model.encoder,
        "batch_norm": config.training.batch_norm,
        "warm_start": config.warm_start,
        "rounds": state.round,
        "selection": config.selection.method,
        "chosen_round": chosen.round,
        "mean_test_auroc": fmean(aurocs) if aurocs else None,
        "single_site_classes": single_site_classes(config, state.joined),
        "dro": state.groups and {"weights": state.groups.weights},
        "sites": {
            site: {
                "labels": config.sites[site].labels,
                "stated_prevalence": stated.get(site),
                "splits": {name: count.model_dump() for name, count in joined.splits.items()},
                "training_films": {
                    classes[label]: count.films for label, count in joined.classes.items()
                },
                "left_out": joined.left_out,
                "validation": _plain(chosen.validation.get(site)),
                "test": _plain(finished[site].test),
                "dice": _plain(finished[site].dice),
            }
            for site, joined in state.joined.items()
        },
    }


def _plain(scores: Aggregate | None) -> dict[str, Any] | None:
    return scores.model_dump() if scores else None
