"""A model card, with the sections of Mitchell et al., "Model Cards for Model Reporting" (2019)."""

from collections.abc import Iterator

from fedcxr.config.run import Config
from fedcxr_server.report import findings, results
from fedcxr_server.report.blocks import Bullets, Facts, Section, Text
from fedcxr_server.report.curves import triage_table
from fedcxr_server.report.figures import performance_table
from fedcxr_server.report.participation import data_table
from fedcxr_server.report.stored import Run
from fedcxr_server.report.training import kept_model
from fedcxr_server.report.wording import counted, listed

TERMS = Facts(
    {
        "AUROC": "The chance that a case gets a higher score than a non-case. 0.5 is guessing, "
        "and 1 is perfect.",
        "95% interval": "The range of true values that the test patients are compatible with. "
        "It counts patients rather than images, and leaves out the luck of training. Intervals "
        "are not widened for the number of comparisons.",
        "Accuracy": "How often the likeliest class is right.",
        "Sensitivity, specificity": "The share of cases that are caught, and of non-cases that "
        "are cleared.",
        "Precision, F1": "Precision is the share of those called cases that are; it falls where "
        "disease is rarer. F1 is its harmonic mean with sensitivity, and macro F1 the mean of F1 "
        "over the classes.",
        "Brier, ECE": "The mean squared error of the probabilities, and their average gap from "
        "what then happens. Lower is better.",
        "Not estimated": "There were too few patients to estimate the figure, or for the site to "
        "release it. It does not mean zero.",
    }
)


def model_card(run: Run) -> list[Section]:
    tables = [
        *results.site_tables(run),
        performance_table(run, "Patient groups", "group", results.named_groups(run)),
        results.baseline_table(run),
        triage_table(run),
    ]
    analyses = [Facts(findings.answers(run)), *(table for table in tables if table.rows)]
    return [
        Section("Model details", [Text(findings.introduction(run)), details(run)]),
        Section("Intended use", [intended_use(run)]),
        Section("Factors", [Text(_factors(run))]),
        Section("Metrics", [TERMS]),
        Section("Training data", [data_table(run)]),
        Section("Evaluation data", [Text(_evaluation_data(run))]),
        Section("Quantitative analyses", analyses),
        Section("Ethical considerations", [Bullets(_ETHICS)]),
        Section("Caveats and recommendations", [*findings.warnings(run), Bullets(_CAVEATS)]),
    ]


def details(run: Run) -> Facts:
    config, model = run.config, run.config.model
    start = {"pretrained": "its published weights", "none": "random weights"}
    size = " × ".join(map(str, model.input_shape))
    return Facts(
        {
            "Model": f"The {model.encoder} encoder, begun from "
            f"{start.get(str(model.weights), 'a file of weights')}, and a linear classifier"
            f"{' with a segmentation decoder' * model.segmentation}. It reads {size} grey pixels.",
            "Training": f"{'; '.join(_methods(run, config))}. Seed {config.seed}.",
            "Chosen model": kept_model(run),
            "Settings": "config.yaml, in the run's folder, holds every one.",
        }
    )


def _methods(run: Run, config: Config) -> Iterator[str]:
    names = {"fedavg": "FedAvg", "fedprox": "FedProx", "fedadam": "FedAdam", "scaffold": "SCAFFOLD"}
    rounds, steps = run.summary.rounds, config.training.local_steps
    yield "A closed-form warm start" if config.warm_start else "No warm start"
    if rounds:
        method = names[config.aggregation.method]
        yield f"{counted(rounds, 'round')} of {method}, each of {counted(steps, 'local step')}"
        if config.alignment.is_on:
            yield f"{config.alignment.method.replace('mmd', 'MMD')} alignment"
        if config.dro:
            yield f"group DRO over {listed(config.dro.groups)}"
        if config.model.finder:
            yield "a second network that learnt to find painted opacities"
        elif config.opacities and config.opacities.share:
            yield "painted opacities"
        if config.self_trains_in(rounds) and len(config.labelled_sites) < len(config.sites):
            yield "self-training at the sites without labels"
    if config.site_standardisation:
        yield "features standardised at each site"


def intended_use(run: Run) -> Facts:
    return Facts(
        {
            "Intended for": f"Research on {run.images} like those of the sites that took part, "
            "each with its own site profile. Its users are researchers and hospital staff who "
            "are evaluating it.",
            "Not for": "Diagnosing, triaging or treating anyone. It is not a medical device, and "
            "has had no clinical trial or regulatory review.",
            "Outside its scope": f"It knows only {listed(run.summary.classes, 8)}, and names "
            "one of them even for another disease or another part of the body.",
        }
    )


def _factors(run: Run) -> str:
    factors = listed(["site", *run.group_columns], 8)
    return (
        "Scanners, protocols, age, sex, other diseases and the share of patients who are ill can "
        f"all change how well it does. Results are given by {factors}, and by nothing else."
    )


def _evaluation_data(run: Run) -> str:
    if not run.scored:
        return "No site released test scores."
    films = sum(scores.films for scores in run.scored.values())
    patients = sum(scores.patients for scores in run.scored.values())
    return (
        f"{counted(films, run.noun)} of {counted(patients, 'patient')} at "
        f"{counted(len(run.scored), 'site')}, held out by patient from the same sources as the "
        "training data. They had no part in training, calibration or the choice of model. The "
        "labels are the sites' own, and were not checked against a reference standard here."
    )


_ETHICS = (
    "A missed case can delay care, and a false alarm can cause needless tests. Errors may fall "
    "unevenly, and most of all on groups that were too small to report.",
    "Images stayed at their sites, but the weights and aggregates derive from patients and are "
    "not anonymous. There is no differential privacy.",
    "Consent and ethical approval rest with each site, and are not recorded here.",
)
_CAVEATS = (
    "These figures come from one seed and one split, of past images.",
    "At a new hospital, fit a profile with fedcxr adapt and score labelled images there first. "
    "Adapting without labels can fail without a sign.",
    "Check it again when a scanner, a protocol or the mix of patients changes.",
)
