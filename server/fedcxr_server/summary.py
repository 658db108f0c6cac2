"""What summary.json says of a finished run."""

import logging
from statistics import fmean
from typing import Any

from fedcxr.bundle import FORMAT_VERSION
from fedcxr.config.evaluation import Evaluation
from fedcxr.config.run import Config
from fedcxr.protocol import Finished
from fedcxr_server.census import single_site_classes
from fedcxr_server.findings import (
    TRIAGE_MINIMUM,
    concerns_triage,
    overall_findings,
    plain,
    site_findings,
)
from fedcxr_server.state import Candidate, Ending, ServerState
from fedcxr_server.tally import Tally

logger = logging.getLogger(__name__)


def warn_of_empty_groups(config: Config, ending: Ending) -> None:
    """A column that the user asked for may be misspelt."""
    evidence = [reply.evidence for reply in ending.finished.values() if reply.evidence]
    for column in config.evaluation.groups:
        if column not in Evaluation().groups and not any(column in e.groups for e in evidence):
            logger.warning(
                "`evaluation.groups`: no site scored groups by %r. Either no table has that "
                "column, its groups are too small, or `policy.group_columns` leaves it out.",
                column,
            )


def summarise_run(
    config: Config, state: ServerState, chosen: Candidate, ending: Ending, tally: Tally
) -> dict[str, Any]:
    assert state.briefing is not None
    classes = config.task.classes
    stated = {
        site: dict(zip(classes, mix.tolist(), strict=True))
        for site, mix in state.briefing.prevalence.items()
    }
    finished = {
        site: ending.finished.get(site, Finished(test=None, dice=None)) for site in state.joined
    }
    evidence = {site: reply.evidence for site, reply in finished.items() if reply.evidence}
    healthy = config.evaluation.healthy_class(classes)
    positive = config.evaluation.positive_class(classes)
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
        "healthy_class": None if healthy is None else classes[healthy],
        "positive_class": None if positive is None else classes[positive],
        "target_sensitivity": config.evaluation.sensitivity,
        "temperature": 1 / ending.calibration.slope if ending.calibration else None,
        "overall": overall_findings(evidence),
        "triage_minimum": TRIAGE_MINIMUM if concerns_triage(classes) else None,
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
                "validation": plain(chosen.validation.get(site)),
                "test": plain(finished[site].test),
                "dice": plain(finished[site].dice),
                **site_findings(evidence.get(site), classes),
                "calibration": plain(finished[site].operating),
                "sent": tally.summary(site),
            }
            for site, joined in state.joined.items()
        },
    }
