"""What is in XLA's way, as nodes of a graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ....recording.common import Site
from ....recording.tracing import Function
from ....recording.xla import Blocker, CompileStatus, Obstacle, Origin
from ...internals.xla.nodes import Node
from .origins import Origins


@dataclass(frozen=True)
class GraphObstacle:
    obstacle: Obstacle
    cause: Node | None
    surfaced: Node | None = None
    detail: str = ""
    certain: bool = True


def without_consequences(
    found: Iterable[GraphObstacle], known: Iterable[GraphObstacle | Blocker]
) -> list[GraphObstacle]:
    """An array that has to grow also upsets the loops and branches that carry it, and XLA may name those."""
    has_array = any(item.obstacle == "growing-array" and item.certain for item in known)
    return [item for item in found if not (has_array and item.obstacle in ("branches", "growing-loop", "refused"))]


def to_blockers(
    found: Iterable[GraphObstacle], origins: Origins, function: Function, site: Site, standing: CompileStatus
) -> list[Blocker]:
    """One record for each obstacle on each line."""
    blockers: dict[object, Blocker] = {}
    for item in found:
        origin = origins.of(item.cause) if item.cause else Origin()
        met = item.surfaced or item.cause
        ops = (met.type,) if met else ()
        key = (item.obstacle, origin.location, origin.library)
        if known := blockers.get(key):
            forward = origin if known.origin.gradient else known.origin
            blockers[key] = replace(known, origin=forward, ops=tuple(dict.fromkeys(known.ops + ops)))
        else:
            surfaced = origins.line(item.surfaced) if item.surfaced else None
            elsewhere = None if surfaced == origin.location else surfaced
            detail = origins.hidden_loop(item.cause) if item.obstacle == "unbounded-loop" else item.detail
            blockers[key] = Blocker(
                function, site, standing, item.obstacle, origin, ops, detail, elsewhere, item.certain
            )
    return list(blockers.values())
