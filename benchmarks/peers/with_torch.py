"""The peers' FedAvg with no framework, in one process: for tuning, and as the GPU's peer."""

import copy

import task

if __name__ == "__main__":
    weights = task.Model(pretrained=True).state_dict()
    for number in range(1, task.JOB["rounds"] + 1):
        updates = []
        for site in task.SITES:
            model = task.holding(weights)
            updates.append((task.train(model, site, number), copy.deepcopy(model.state_dict())))
        total = sum(films for films, _ in updates)
        weights = {
            name: sum(films / total * update[name] for films, update in updates) for name in weights
        }
        for site in task.SITES:
            task.score(task.holding(weights), site, number)
