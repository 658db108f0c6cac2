"""Random streams named by what they are for, so that no result depends on the order of work."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that depends on `parts` alone, such as (seed, site, round)."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
