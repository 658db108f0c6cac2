"""How simulated sites are spread over the cores."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedcxr.config.loading import load_config
from fedcxr.experiments import simulation


def config_of(tables, **values):
    sites = {f"site{n}": {"data": str(table)} for n, table in enumerate(tables)}
    return load_config({"task": {"classes": ["a", "b"]}, "sites": sites, **values})


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5000), min_size=4, max_size=12), st.integers(1, 4))
def test_each_site_has_one_worker_and_no_round_has_a_needless_turn(tmp_path_factory, rows, workers):
    folder = tmp_path_factory.mktemp("tables")
    tables = [folder / f"{n}.csv" for n in range(len(rows))]
    for table, count in zip(tables, rows, strict=True):
        table.write_text("row\n" * count)
    config = config_of(tables)
    shares = simulation.share_out(config, workers)
    assert sorted(site for share in shares for site in share) == sorted(config.sites)
    assert all(1 <= len(share) <= math.ceil(len(rows) / workers) for share in shares)


@pytest.mark.parametrize(
    ("cores", "sites", "rounds", "chosen", "workers"),
    [
        (2, 3, 1, {}, 2),
        (2, 3, 50, {}, 3),
        (2, 4, 50, {}, 2),
        (2, 101, 50, {}, 2),
        (4, 5, 50, {}, 5),
        (8, 9, 50, {}, 8),
        (16, 3, 50, {}, 3),
        (4, 3, 50, {"threads": 2}, 2),
        (2, 3, 50, {"workers": 1}, 1),
    ],
)
def test_a_long_run_gets_more_workers_than_cores_if_some_would_idle(
    monkeypatch, cores, sites, rounds, chosen, workers
):
    monkeypatch.setattr(simulation, "cores", lambda: cores)
    config = config_of(["films"] * sites, rounds=rounds, simulation=chosen)
    assert simulation.fit_to_machine(config).simulation.workers == workers
