"""A gate's figures."""

import json
from dataclasses import dataclass, fields


@dataclass(frozen=True, slots=True)
class Stats:
    """A gate's figures in this process, all from one instant.

    `left` counts callers that stopped waiting for a slot, and `abandoned` those that left a running
    call. `released_unseen` counts slots that came back though their work was not seen to end.
    """

    name: str
    scope: str
    limit: int
    available: int
    in_flight: int
    peak: int
    queued: int
    bytes: int
    admitted: int
    rejected: int
    rejected_by_reason: dict[str, int]
    left: int
    abandoned: int
    released_unseen: int
    paused_ms: float | None
    closed: bool


def parse(text: str) -> Stats:
    """Reads the JSON that the engine writes."""
    figures = json.loads(text)
    return Stats(**{field.name: figures.get(field.name) for field in fields(Stats)})
