"""How the final model is judged."""

from fedcxr.config.base import Settings


class Evaluation(Settings):
    local_baseline: bool = True
