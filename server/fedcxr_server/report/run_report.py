"""A finished run's report and model card, from summary.json, rounds.jsonl and config.yaml."""

from pathlib import Path

from fedcxr.files import write_atomically
from fedcxr_server.report import curves, findings, model_card, participation, results, training
from fedcxr_server.report.blocks import Section
from fedcxr_server.report.markdown import render_markdown
from fedcxr_server.report.page import REPORT_FILE, render_page
from fedcxr_server.report.stored import Run
from fedcxr_server.report.wording import counted

CARD_FILE = "model-card.md"


def write_report(run: Path) -> None:
    """Write `report.html` and `model-card.md` in the run's folder."""
    stored = Run.read(run)
    about = [
        "A simulated federation" if stored.is_simulated else "A deployed federation",
        f"{stored.config.model.encoder} encoder",
        counted(stored.summary.rounds, "round"),
    ]
    page = render_page(f"Run report: {stored.name}", _sections(stored), subtitle=" · ".join(about))
    write_atomically(run / REPORT_FILE, page)
    card = render_markdown(f"Model card: {stored.name}", model_card.model_card(stored))
    write_atomically(run / CARD_FILE, card)


def _sections(run: Run) -> list[Section]:
    chapters = {
        "Results by site": results.by_site,
        "Against training alone": results.against_training_alone,
        "Patient groups": results.by_group,
        "Screening and ROC curves": curves.screening,
        "Calibration": curves.calibration,
        "Training": training.training,
        "Who took part": participation.participants,
        "What left each site": participation.releases,
    }
    return [
        findings.summary(run),
        *(Section(title, list(chapter(run))) for title, chapter in chapters.items()),
        Section("The model and its use", [model_card.details(run), model_card.intended_use(run)]),
        Section("Terms", [model_card.TERMS]),
    ]
