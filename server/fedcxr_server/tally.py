"""What has left each site, as the server counts it from the replies that it accepted."""

from collections import Counter
from typing import Any, Self

import numpy as np
from pydantic import Field

from fedcxr.aggregates import Aggregate
from fedcxr.bundle import Stored
from fedcxr.protocol import Describe, Reply, Request, Step
from fedcxr.records import Record, walk


class Receipt(Record):
    kind: str
    numbers: int
    aggregates: dict[str, int]
    fewest_patients: int | None

    @classmethod
    def of(cls, reply: Reply) -> Self:
        parts = [part for _, part in walk(reply)]
        aggregates = [part for part in parts if isinstance(part, Aggregate)]
        return cls(
            kind=type(reply).__name__,
            numbers=sum(np.size(p) for p in parts if isinstance(p, np.ndarray | int | float)),
            aggregates=Counter(type(part).__name__ for part in aggregates),
            fewest_patients=min((part.patients for part in aggregates), default=None),
        )


class Tally(Stored):
    complete: bool  # whether it has been kept since the run began
    # By site and question, so that an answer which is repeated after a restart counts once.
    receipts: dict[str, dict[str, Receipt]] = Field(default_factory=dict)

    def add(self, site: str, request: Request[Any], reply: Reply) -> Self:
        question = type(request).__name__
        if isinstance(request, Step):
            question += f" {request.after_round}"
        if isinstance(request, Describe) and request.validation:
            question += " with validation"
        own = self.receipts.get(site, {}) | {question: Receipt.of(reply)}
        return self.replace(receipts=self.receipts | {site: own})

    def summary(self, site: str) -> dict[str, Any]:
        receipts = self.receipts.get(site, {}).values()
        replies = {}
        for kind in dict.fromkeys(receipt.kind for receipt in receipts):
            alike = [receipt for receipt in receipts if receipt.kind == kind]
            fewest = [r.fewest_patients for r in alike if r.fewest_patients is not None]
            replies[kind] = {
                "count": len(alike),
                "numbers": sum(receipt.numbers for receipt in alike),
                "fewest_patients": min(fewest, default=None),
            }
        aggregates = sum((Counter(receipt.aggregates) for receipt in receipts), Counter[str]())
        return {
            "replies": replies,
            "aggregates": dict(sorted(aggregates.items())),
            "complete": self.complete,
        }
