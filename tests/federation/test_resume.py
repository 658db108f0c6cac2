import pytest

from fedcxr import FedcxrError
from fedcxr.protocol import Train
from fedcxr_server.run_folder import RunFolder
from tests.runs import TINY_BATCH_NORM, digest, profiles, read_table, save_table

# Between them, every kind of state that a site or the server carries from round to round.
STATEFUL = [
    TINY_BATCH_NORM
    | {
        "aggregation.method": "scaffold",
        "training.batch_norm": "per-site",
        "selection.method": "loss",
        "alignment.method": "mmd",
    },
    {
        "aggregation.method": "fedadam",
        "selection.method": "average",
        "alignment.method": "adversarial",
        "dro": {"groups": ["sex", "class"]},
        "sites.west.labels": "none",
        "sites.west.prevalence": "like-others",
    },
]


def interrupt(monkeypatch, simulate, settings, out, saves):
    """Stop as the server is about to checkpoint, when the sites are already a step ahead."""
    save, left = RunFolder.save, iter(range(saves))

    def crash(folder, state):
        if next(left, None) is None:
            raise KeyboardInterrupt
        save(folder, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "save", crash)
        simulate(settings, out=out)


@pytest.mark.parametrize("settings", STATEFUL)
def test_resumed_equals_uninterrupted_wherever_it_stopped(
    simulate, monkeypatch, tmp_path, settings
):
    settings = settings | {"rounds": 3}
    whole = simulate(settings)
    for saves in (0, 1, 3, 4, 6):
        interrupt(monkeypatch, simulate, settings, tmp_path / str(saves), saves)
        resumed = simulate(settings, out=tmp_path / str(saves), resume=True)
        assert digest(resumed) == digest(whole)
        assert profiles(resumed) == profiles(whole)
        assert resumed.summary == whole.summary


def test_a_site_asked_twice_replays_its_reply(simulate, monkeypatch, wiretap, tmp_path):
    interrupt(monkeypatch, simulate, {}, tmp_path / "run", saves=2)
    simulate(out=tmp_path / "run", resume=True)
    first, again = (
        reply.to_bytes()
        for request, reply in wiretap
        if isinstance(request, Train) and (request.site, request.after_round) == ("north", 0)
    )
    assert first == again


def test_resume_refuses_changed_settings_and_data(simulate, monkeypatch, tables, tmp_path):
    films, out = read_table(tables["west"]), tmp_path / "run"
    settings = {"sites.west.data": save_table(films, tmp_path / "west.csv")}
    interrupt(monkeypatch, simulate, settings, out, saves=3)
    with pytest.raises(FedcxrError, match="`seed` was 0 and is now 1"):
        simulate(settings | {"seed": 1}, out=out, resume=True)
    save_table(films[1:], tmp_path / "west.csv")
    with pytest.raises(FedcxrError, match=r"west.*changed"):
        simulate(settings, out=out, resume=True)
    save_table(films, tmp_path / "west.csv")
    assert digest(simulate(settings, out=out, resume=True)) == digest(simulate(settings))


def test_nothing_is_overwritten(simulate, tmp_path):
    run = simulate({"rounds": 0})
    before = digest(run)
    with pytest.raises(FedcxrError, match="--resume"):
        simulate(out=run.path)
    assert digest(run) == before
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FedcxrError, match="not empty"):
        simulate(out=tmp_path)
    with pytest.raises(FedcxrError, match="no run to resume"):
        simulate(out=tmp_path / "nowhere", resume=True)
