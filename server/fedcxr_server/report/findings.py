"""What a run shows, in plain words. A difference is called clear only if its interval says so."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from fedcxr.config.prevalence import in_words
from fedcxr_server.report.blocks import Block, Callout, Facts, Section, Text, Tile, Tiles
from fedcxr_server.report.figures import GAIN, SHARE, VERDICTS, phrase
from fedcxr_server.report.stored import Figure, Performance, Run
from fedcxr_server.report.wording import counted, figure, interval, listed

_TOLERABLE_ECE = 0.05


def summary(run: Run) -> Section:
    blocks: list[Block] = [Text(introduction(run), lead=True), Tiles(list(_tiles(run)))]
    return Section("Summary", [*blocks, *warnings(run), Facts(answers(run))])


def introduction(run: Run) -> str:
    sites = counted(len(run.sites), "simulated site" if run.is_simulated else "site")
    text = (
        f"{sites} trained one model to sort {run.images} into {listed(run.summary.classes, 8)}, "
        f"without sharing an image."
    )
    if films := sum(scores.films for scores in run.scored.values()):
        text += f" It was then tested on {counted(films, run.noun)} of patients it had not seen."
    return text


def answers(run: Run) -> dict[str, str]:
    questions: dict[str, Callable[[Run], Iterator[str]]] = {
        "Does it work at each site?": _at_each_site,
        "For every patient group?": _for_each_group,
        "Was federating worth it?": _against_training_alone,
        "Would it do for screening?": _screening,
        "Can its probabilities be trusted?": _calibration,
        "What is not known?": _gaps,
    }
    said = {question: " ".join(answer(run)) for question, answer in questions.items()}
    return {question: answer for question, answer in said.items() if answer}


def warnings(run: Run) -> Iterator[Callout]:
    if run.is_demo:
        text = "They are drawn phantoms, so these figures say nothing about patients."
        yield Callout(f"The {run.noun}s are synthetic", text, "note")
    for label, name in run.summary.single_site_classes.items():
        yield Callout(
            f"{label} comes from {name} alone",
            f"The model may have learnt to recognise that site's scanner rather than {label}, "
            "and nothing here can tell the two apart.",
        )
    borders = [
        f"{name} (AUROC {figure(site.shortcut.border_auroc.value)})"
        for name, site in run.sites.items()
        if site.shortcut and site.shortcut.likely
    ]
    if borders:
        yield Callout(
            "a likely shortcut",
            f"The image's border alone predicts the label at {listed(borders)}. The model may be "
            "reading how images were taken or labelled rather than the chest, so its scores "
            "there may not hold elsewhere.",
        )
    if failing := [name for name, auroc in _aurocs(run).items() if auroc.value < 0.5]:
        yield Callout(
            f"below chance at {listed(failing)}",
            "The AUROC there is under 0.5, which is what guessing would give. Do not rely on the "
            "model there.",
        )


def _tiles(run: Run) -> Iterator[Tile]:
    def tile(label: str, shown: Figure, form: str) -> Tile:
        span = interval(shown.low, shown.high, form).replace(" ", "\N{NO-BREAK SPACE}")
        return Tile(label, figure(shown.value, form), span and f"95% interval {span}")

    aurocs = _aurocs(run)
    if run.mean_auroc:
        yield tile("Mean AUROC" if len(aurocs) > 1 else "AUROC", run.mean_auroc, ".2f")
    if len(aurocs) > 1:
        name, lowest = _extremes(aurocs)[0]
        yield tile(f"Lowest AUROC: {name}", lowest, ".2f")
    if gain := run.summary.overall.auroc_gain:
        yield tile("AUROC gained by federating", gain, "+.2f")
    films = sum(site.splits["train"].films for site in run.sites.values() if "train" in site.splits)
    yield Tile(f"Training {run.noun}s", f"{films:,}", f"at {counted(len(run.sites), 'site')}")


def _aurocs(run: Run) -> dict[str, Figure]:
    return {name: scores.auroc for name, scores in run.scored.items() if scores.auroc}


def _extremes(figures: Mapping[str, Figure]) -> tuple[tuple[str, Figure], tuple[str, Figure]]:
    ranked = sorted(figures.items(), key=lambda entry: entry[1].value)
    return ranked[0], ranked[-1]


def _range(figures: Mapping[str, Figure], form: str = ".2f") -> str:
    (first, lowest), (last, highest) = _extremes(figures)
    if len(figures) == 1:
        return f"is {phrase(lowest, form)} at {first}"
    return f"runs from {phrase(lowest, form)} at {first} to {phrase(highest, form)} at {last}"


def _at_each_site(run: Run) -> Iterator[str]:
    if not (aurocs := _aurocs(run)):
        yield "This run cannot say: no site has an AUROC."
        return
    if run.has_intervals:
        unproven = [name for name, auroc in aurocs.items() if not auroc.lies_above(0.5)]
        if not unproven:
            scored = " that could be scored" * (len(aurocs) < len(run.sites))
            yield f"It is clearly better than chance at every site{scored}."
        elif proven := len(aurocs) - len(unproven):
            yield (
                f"It is clearly better than chance at {counted(proven, 'site')}, but was not "
                f"shown to be at {listed(unproven)}."
            )
        else:
            yield "It was not shown to be better than chance at any site."
    yield f"AUROC, where 0.5 is chance and 1 is perfect, {_range(aurocs)}."


def _for_each_group(run: Run) -> Iterator[str]:
    if not run.has_intervals:
        return
    aurocs = {group.name: group.scores.auroc for group in run.groups if group.scores.auroc}
    if not aurocs:
        yield (
            "This run cannot say: no site reported an AUROC for any group. That takes a column "
            "such as sex or age, and enough test patients in each group."
        )
        return
    behind = {
        "AUROC": _behind(run, lambda scores: scores.auroc),
        "Sensitivity": _behind(run, _sensitivity),
    }
    for score, names in behind.items():
        if names:
            yield f"{score} is clearly lower for {listed(names, 3)} than for another group there."
    peers = Counter((group.site, group.column) for group in run.groups if group.scores.auroc)
    if max(peers.values()) > 1 and not any(behind.values()):
        yield "No group is clearly behind another at its site, but small groups can hide gaps."
    name, lowest = _extremes(aurocs)[0]
    groups = counted(len(aurocs), "group")
    yield f"Of {groups} with an AUROC, the lowest is {name}, with {phrase(lowest)}."
    if silent := [name for name in run.scored if not run.sites[name].groups]:
        yield f"There are no figures by group from {listed(silent, 3)}."


def _sensitivity(scores: Performance) -> Figure | None:
    return scores.screening.sensitivity if scores.screening else None


def _behind(run: Run, score: Callable[[Performance], Figure | None]) -> list[str]:
    """The groups whose interval lies wholly below another's, in the same column and site."""
    scored = [(group, shown) for group in run.groups if (shown := score(group.scores))]
    best: dict[tuple[str, str], float] = defaultdict(float)
    for group, shown in scored:
        best[group.site, group.column] = max(best[group.site, group.column], shown.low or 0)
    return [one.name for one, shown in scored if shown.lies_below(best[one.site, one.column])]


def _against_training_alone(run: Run) -> Iterator[str]:
    baselines = {name: site.baseline for name, site in run.sites.items() if site.baseline}
    if (mean := run.summary.overall.auroc_gain) is None:
        if run.has_intervals:
            yield "This run cannot say: no site could compare its AUROC with a model trained alone."
        return
    verdict = "This run cannot tell."
    if mean.lies_above(0) or mean.lies_below(0):
        verdict = "Yes, on average." if mean.value > 0 else "No, on average."
    yield f"{verdict} Against each site's own model, AUROC changed by {phrase(mean, GAIN)}."
    aurocs = _clear_gains({name: alone.auroc_gain for name, alone in baselines.items()})
    yield f"It is {aurocs}." if aurocs else "At no single site is the difference clear."
    if accuracies := _clear_gains({name: alone.accuracy_gain for name, alone in baselines.items()}):
        yield f"The shared model's accuracy is {accuracies}."


def _clear_gains(gains: Mapping[str, Figure | None]) -> str:
    higher = [name for name, gain in gains.items() if gain and gain.lies_above(0)]
    lower = [name for name, gain in gains.items() if gain and gain.lies_below(0)]
    return _by_outcome({"clearly higher": higher, "clearly lower": lower})


def _by_outcome(sites: Mapping[str, list[str]]) -> str:
    return "; ".join(
        f"{outcome} at {listed(names, 4)}" for outcome, names in sites.items() if names
    )


def _screening(run: Run) -> Iterator[str]:
    found = {name: scores.screening for name, scores in run.scored.items() if scores.screening}
    caught = [one.sensitivity.value for one in found.values() if one.sensitivity]
    cleared = [one.specificity.value for one in found.values() if one.specificity]
    if caught and cleared:
        yield (
            f"At the sites' thresholds it flags {_between(caught)} of {run.noun}s with "
            f"{run.finding}, and clears {_between(cleared)} of the rest."
        )
    if minimum := run.summary.triage_minimum:
        verdicts = {name: site.triage.verdict for name, site in run.sites.items() if site.triage}
        outcomes = _by_outcome(
            {
                said: [name for name in verdicts if verdicts[name] == verdict]
                for verdict, said in VERDICTS.items()
            }
        )
        yield (
            f"WHO's 2014 minimum for tuberculosis triage ({minimum.sensitivity:.0%} and "
            f"{minimum.specificity:.0%}) is {outcomes or 'not judged at any site'}."
        )


def _between(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(figure(end(shares), SHARE) for end in (min, max)))


def _calibration(run: Run) -> Iterator[str]:
    by_site = {name: one.ece_debiased for name, one in run.scored.items() if one.ece_debiased}
    if off := [name for name, error in by_site.items() if error.lies_above(_TOLERABLE_ECE)]:
        yield f"They are clearly off at {listed(off)}."
    if errors := list(by_site.values()):
        points = _between([error.value for error in errors]).replace("%", "")
        most = max(error.high or error.value for error in errors)
        yield (
            f"Their average gap from what then happens is estimated at {points} percentage points"
            f"{', depending on the site' * (len(errors) > 1)}. With test sets of this size, it "
            f"could be as much as {100 * most:.0f}."
        )


def _gaps(run: Run) -> Iterator[str]:
    if run.scored and not run.has_intervals:
        yield (
            "This run holds no intervals, group figures, curves or local baselines, so a gap "
            "between two of its scores may be chance. A new run would give them."
        )
    unscored = defaultdict(list)
    for name in run.sites:
        if name not in run.scored or not run.scored[name].auroc:
            unscored[run.why_unscored(name)].append(name)
    for why, names in unscored.items():
        yield f"There is no AUROC for {listed(names)} ({why})."
    measured = {
        label
        for scores in run.scored.values()
        for label, found in scores.classes.items()
        if found.auroc
    }
    if measured and (unmeasured := [c for c in run.summary.classes if c not in measured]):
        yield f"No site could measure how well it tells {listed(unmeasured)} from the rest."
    if run.never_joined:
        yield f"It holds nothing from {listed(run.never_joined)}, which never joined."
    stated = {name: site.stated_prevalence for name, site in run.sites.items()}
    stated = {name: shares for name, shares in stated.items() if shares}
    if len(stated) == 1:
        ((name, shares),) = stated.items()
        yield (
            f"Site {name} trained on no labels, so its probabilities rest on a stated prevalence "
            f"({in_words(shares or {})})."
        )
    elif stated:
        yield f"Sites {listed(stated)} trained on no labels, and rest on stated prevalences."
    yield "Nothing here shows how it would do at a hospital that did not take part."
