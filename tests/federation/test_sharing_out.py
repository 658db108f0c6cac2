"""How simulated sites are spread over the cores."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from fedcxr.config.loading import load_config
from fedcxr.experiments import simulation


def config_of(tables):
    sites = {f"site{n}": {"data": str(table)} for n, table in enumerate(tables)}
    return load_config({"task": {"classes": ["a", "b"]}, "sites": sites})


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
