"""A site's script for FLARE's Client API."""

import nvflare.client as flare
import task

flare.init()
site = flare.get_site_name()
while flare.is_running():
    received = flare.receive()
    model, done = task.holding(received.params), received.current_round
    auroc = task.score(model, site, done) if done else 0.5
    films = task.train(model, site, done + 1) if done < task.JOB["rounds"] else 1
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    meta = {"NUM_STEPS_CURRENT_ROUND": films}
    flare.send(flare.FLModel(params=weights, metrics={"auroc": auroc}, meta=meta))
