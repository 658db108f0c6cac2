"""On a site's PYTHONPATH, this makes its worker misbehave in round 2, as FAULT says."""

import os
import time
from pathlib import Path

if "FEDCXR_SUPERVISOR" in os.environ and (fault := os.environ.get("FAULT")):
    from fedcxr.protocol import Train
    from fedcxr_site.participant import Participant

    train = Participant.train

    def misbehave(participant: Participant, request: Train):
        reply, marker = train(participant, request), Path(os.environ["FAULT_MARKER"])
        if request.after_round != int(os.environ.get("FAULT_ROUND", 2)) - 1 or marker.exists():
            return reply
        marker.touch()
        if fault == "raise":
            raise RuntimeError("cannot open /films/smith-john.dcm")
        if fault == "nan":
            change = {name: array * float("nan") for name, array in reply.update.change.items()}
            return reply.replace(update=reply.update.replace(change=change))
        while not marker.read_text():  # "hold": until the test writes to the marker
            time.sleep(0.05)
        return reply

    Participant.train = misbehave
