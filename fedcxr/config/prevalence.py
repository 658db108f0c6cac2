"""How common each class is at a site that has no labels to tell."""

from collections.abc import Mapping, Sequence
from typing import Any

LIKE_OTHERS = "like-others"

WHY_REQUIRED = (
    "without labels, a site that sees more disease cannot be told from one with another scanner, "
    "and a wrong guess flags healthy patients or misses sick ones"
)


def parse_prevalence(value: Any) -> str | dict[str, float] | None:
    """Shares may be written 0.05 or 5%."""
    if value is None or str(value).strip().casefold() == LIKE_OTHERS:
        return value and LIKE_OTHERS
    try:
        return {
            str(name).strip(): float(str(share).strip().removesuffix("%"))
            / (100 if "%" in str(share) else 1)
            for name, share in value.items()
        }
    except (AttributeError, ValueError):
        raise ValueError(f"write {LIKE_OTHERS}, or shares as in {{tuberculosis: 0.05}}") from None


def class_shares(stated: Mapping[str, float], classes: Sequence[str]) -> list[float]:
    """One share for each class. A single class that is not named gets the rest."""
    folded = [name.casefold() for name in classes]
    shares = {name.casefold(): share for name, share in stated.items()}
    if unknown := shares.keys() - set(folded):
        raise ValueError(f"{min(unknown)!r} is not one of the classes {', '.join(classes)}")
    rest, unnamed = 1 - sum(shares.values()), len(classes) - len(shares)
    if not all(0 <= share <= 1 for share in shares.values()) or rest < -0.011:
        raise ValueError("shares lie between 0 and 1 and sum to at most 1; write 5% as 0.05")
    if rest > 0.011 and unnamed != 1:
        raise ValueError("give shares that sum to 1, or leave out just one class to get the rest")
    mix = [shares.get(name, max(rest, 0) if unnamed == 1 else 0) for name in folded]
    return [share / sum(mix) for share in mix]


def in_words(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
