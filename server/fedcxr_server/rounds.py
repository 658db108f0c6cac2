"""A round as a pure step from one server state and the sites' replies to the next state."""

from collections.abc import Iterable, Mapping

from fedcxr.aggregates import LossSum
from fedcxr.config.run import Config
from fedcxr.methods import dro
from fedcxr.methods.aggregation import RunningSum, server_step
from fedcxr.methods.dro import GroupWeights
from fedcxr.methods.selection import improves, learning_rate_scale, running_average
from fedcxr.protocol import Trained
from fedcxr_server.state import Candidate, RoundLog, ServerState, Start


def next_scale(state: ServerState, config: Config) -> float:
    """The next round's share of the learning rate; 0 when it is only to score the last."""
    if state.round == config.rounds:
        return 0.0
    return learning_rate_scale(config, state.round, state.stale_rounds)


def trainers(state: ServerState, config: Config) -> list[str]:
    """The sites that have something to learn from in the next round."""
    if not next_scale(state, config):
        return config.labelled_sites
    everyone = config.alignment.is_on or config.self_trains_in(state.round + 1)
    return [
        site
        for site, joined in state.joined.items()
        if everyone or joined.masks or config.sites[site].labels == "train"
    ]


class Updates:
    """A round's updates, summed as they arrive so that none has to be kept."""

    def __init__(self, state: ServerState, config: Config) -> None:
        shares = _shares(state, config)
        total = sum(shares.values())
        self.shares = {site: share / total for site, share in shares.items()}
        self.change, self.control = RunningSum(), RunningSum()

    def absorb(self, site: str, reply: Trained) -> Trained:
        """`reply` without its update's tensors."""
        if reply.update is None:
            return reply
        self.change.add(reply.update.change, self.shares[site])
        self.control.add(reply.update.control, self.shares[site])
        return reply.replace(update=reply.update.replace(change={}, control={}))


def advance(
    state: ServerState, replies: Mapping[str, Trained], sums: Updates, config: Config, start: Start
) -> ServerState:
    scale = next_scale(state, config)
    state = _judge(state, replies, config)
    assert state.best is not None
    by_validation = config.selection.method in ("auroc", "loss") and state.best.validation
    if not scale or (by_validation and state.round - state.best.round >= config.selection.patience):
        return state.replace(training_is_over=True)
    return _aggregate(state, replies, sums, config, start, scale)


def choose(state: ServerState, config: Config) -> Candidate:
    assert state.best is not None
    if config.selection.method == "average" and state.average:
        return Candidate(round=state.round, weights=state.weights | state.average)
    if config.selection.method != "last":
        return state.best
    return Candidate(round=state.round, weights=state.weights, validation=state.log[-1].validation)


def _judge(state: ServerState, replies: Mapping[str, Trained], config: Config) -> ServerState:
    """Record how the weights that were sent out scored."""
    scores = {site: reply.validation for site, reply in replies.items() if reply.validation}
    state = state.replace(log=(*state.log[:-1], state.log[-1].replace(validation=scores)))
    if (best := state.best) and best.validation:
        if not improves(scores, best.validation, config.selection.method):
            return state.replace(stale_rounds=state.stale_rounds + 1)
    elif best and config.warm_start and config.model.weights != "none" and config.split.validation:
        return state  # No site may release its few validation scores, so no round can prove itself.
    return state.replace(
        best=Candidate(round=state.round, weights=state.weights, validation=scores)
    )


def _shares(state: ServerState, config: Config) -> dict[str, float]:
    """Each site's part in the loss. Those without labels together match those with."""
    films = {site: state.joined[site].splits["train"].films for site in trainers(state, config)}
    labelled = sum(films[site] for site in config.labelled_sites)
    unlabelled = sum(films.values()) - labelled
    shares = {}
    for site, count in films.items():
        if config.sites[site].labels != "train":
            shares[site] = count / unlabelled
        elif state.groups:
            reported = {group: held.films for group, held in state.joined[site].groups.items()}
            shares[site] = dro.site_share(state.groups, reported, count, labelled)
        else:
            shares[site] = count / labelled
    return shares


def _mean_loss(sums: Iterable[LossSum]) -> float:
    totals, films = zip(*((part.total, part.films) for part in sums), strict=True)
    return float(sum(totals) / sum(films))


def _reweigh_groups(
    state: ServerState, replies: Mapping[str, Trained], config: Config
) -> GroupWeights | None:
    if state.groups is None or config.dro is None:
        return None
    losses = {}
    for group in state.groups.films:
        # Sites draw unequal parts of their films, so each mean counts by the films behind it.
        held = {
            site: state.joined[site].groups[group].films
            for site, reply in replies.items()
            if group in reply.losses and group in state.joined[site].groups
        }
        if held:
            total = sum(replies[site].losses[group].mean * films for site, films in held.items())
            losses[group] = total / sum(held.values())
    return dro.update(state.groups, losses, config.dro, config.training.local_steps)


def _aggregate(
    state: ServerState,
    replies: Mapping[str, Trained],
    sums: Updates,
    config: Config,
    start: Start,
    scale: float,
) -> ServerState:
    updates, shares = [site for site, reply in replies.items() if reply.update], sums.shares
    present = sum(shares[site] for site in updates)
    change = sums.change.over(present)
    # Unlabelled sites add their steps to the labelled sites', rather than diluting them.
    if labelled := sum(shares[site] for site in updates if site in config.labelled_sites):
        change |= {name: change[name] * (present / labelled) for name in start.parameters}
    groups = _reweigh_groups(state, replies, config)
    weights, moments = server_step(
        state.weights,
        change,
        state.moments,
        config.aggregation,
        parameters=start.parameters,
        schedule=scale,
    )
    # Summed afresh, because the shares change under DRO and as unlabelled sites begin.
    control = sums.control.over(present)
    number = state.round + 1
    latest = {name: weights[name] for name in start.shared}
    average = running_average(state.average, latest, number, config)
    line = RoundLog(
        round=number,
        contributors=tuple(updates),
        learning_rate=config.training.learning_rate * scale,
        training_loss={
            site: _mean_loss(reply.losses.values())
            for site, reply in replies.items()
            if reply.losses
        },
        alignment_loss={site: r.alignment.mean for site, r in replies.items() if r.alignment},
        group_weights=groups.weights if groups else {},
        site_seconds={site: reply.seconds for site, reply in replies.items()},
    )
    return state.replace(
        weights=weights,
        moments=moments,
        control=control,
        average=average,
        groups=groups,
        embeddings=state.embeddings | {s: r.embeddings for s, r in replies.items() if r.embeddings},
        summaries=state.summaries | {site: r.summary for site, r in replies.items() if r.summary},
        log=(*state.log, line),
        accepted=state.accepted | dict.fromkeys(updates, number),
    )
