"""What the server makes of absent sites, with the sites in this process."""

import time

import pytest

from fedcxr.config.loading import load_config
from fedcxr.experiments.grid import LocalGrid
from fedcxr_server.app import server_app
from fedcxr_server.link import SitesFailed
from fedcxr_server.roster import Roster
from fedcxr_server.run_folder import open_run
from tests.runs import rounds

IMPATIENT = {"quorum": 1, "join_deadline": 0.5, "round_deadline": 0.5}


class PatchyGrid(LocalGrid):
    """Messages to the sites that are `away` are lost."""

    away = frozenset()

    def _send(self, site, message):
        if site not in self.away:
            super()._send(site, message)

    def _receive(self, message_ids):
        self.on_poll()
        # All at once, as if side by side: taking turns would run the later sites past a deadline.
        receive = super()._receive
        return [outcome for message_id in message_ids for outcome in receive([message_id])]


@pytest.fixture
def serve(tmp_path):
    def run(values, away, on_poll=lambda folder: None, **patience):
        """`away(phase, rounds completed)` names the sites that do not answer."""
        config = load_config(values | {"federation": IMPATIENT | patience})
        with open_run(tmp_path, config, resume=None) as folder:
            grid, roster = PatchyGrid(config, tmp_path, 1), Roster(config.sites, config.federation)
            grid.on_poll = lambda: on_poll(folder)

            def observe(phase, state):
                grid.away = away(phase, state.round)
                for site, standing in roster.sites.items():
                    standing.last_seen = None if site in grid.away else time.time()

            grid.serve(server_app(folder, observe, roster))
            return folder.summary()

    return run


def test_a_latecomer_brings_its_dro_groups(serve, config_for, tmp_path):
    config = config_for("north", "west", dro={"groups": ["site"]}, rounds=2)
    summary = serve(config, lambda phase, done: ["west"] if done < 1 else [])
    assert [line["contributors"] for line in rounds(tmp_path)[1:]] == [["north"], ["north", "west"]]
    weights = summary["dro"]["weights"]
    assert weights.keys() == {"site=north", "site=west"}
    assert sum(weights.values()) == pytest.approx(1)


def test_sites_without_labels_are_no_quorum_by_themselves(serve, config_for, tmp_path):
    config = config_for("north", "west", self_training={"first_round": 1})
    config["sites"]["west"] |= {"labels": "none", "prevalence": "like-others"}
    with pytest.raises(SitesFailed, match="north"):
        serve(config, lambda phase, done: ["north"])
    with pytest.raises(SitesFailed, match="north"):
        serve(config, lambda phase, done: ["north"] if done >= 1 else [])
    assert [line["contributors"] for line in rounds(tmp_path)[1:]] == [["north", "west"]]


def test_a_returning_sites_scores_do_not_wait_for_one_that_stays_away(serve, config_for):
    config = config_for("north", "south", "west", rounds=0)
    summary = serve(config, lambda phase, done: ["south", "west"] if phase == "finishing" else [])
    assert summary["unfinished_sites"] == ["south", "west"]

    def stop_once_published(folder):
        if folder.summary()["unfinished_sites"] == ["west"]:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        serve(config, lambda *_: ["west"], stop_once_published, join_deadline=60)
