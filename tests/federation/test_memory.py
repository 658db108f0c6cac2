"""What keeps memory from growing with sites times the model's size."""

import weakref

from fedcxr_server.rounds import Updates
from fedcxr_site import workplace
from fedcxr_site.site import Site
from tests.runs import TINY_BATCH_NORM, digest, profiles


def test_the_server_keeps_no_update_once_it_is_summed(simulate, monkeypatch):
    absorb, seen, alive = Updates.absorb, [], []

    def watch(updates, site, reply):
        alive.extend(array for array in seen if array() is not None)
        if reply.update:
            seen.extend(map(weakref.ref, reply.update.change.values()))
        return absorb(updates, site, reply)

    monkeypatch.setattr(Updates, "absorb", watch)
    simulate({"rounds": 1})
    assert seen and not alive


def test_sites_that_share_a_process_learn_what_they_would_apart(simulate, monkeypatch):
    settings = TINY_BATCH_NORM | {"training.batch_norm": "per-site"}
    monkeypatch.setattr(workplace, "_STATES_KEPT", 1)
    together, build = simulate(settings), Site.__init__
    monkeypatch.setattr(Site, "__init__", lambda *a, **k: build(*a, **k | {"workplace": None}))
    apart = simulate(settings)
    assert (digest(together), profiles(together)) == (digest(apart), profiles(apart))
