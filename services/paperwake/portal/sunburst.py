"""Lay out the concept tree as a sunburst chart: a ring per level, and an arc per concept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from paperwake.proto.v1.profiler_pb2 import ProfileSummary

SUNBURST_INNER_RADIUS = 26
SUNBURST_OUTER_RADIUS = 100
SUNBURST_COLOUR_COUNT = 8
_MAX_ARC_FRACTION = 0.9999  # SVG path data does not draw an arc whose endpoints coincide


@dataclass
class SunburstNode:
    concept: ProfileSummary.Concept
    children: list[SunburstNode] = field(default_factory=list)
    colour: int = 0
    depth: int = 0
    path: str = ""  # SVG path data


def build_concept_tree(concepts: Sequence[ProfileSummary.Concept]) -> list[SunburstNode]:
    """Return the root nodes, in descending order of share."""
    nodes = [SunburstNode(concept) for concept in concepts]
    roots = list[SunburstNode]()
    for node in nodes:
        parent = nodes[node.concept.parent] if node.concept.parent >= 0 else None
        node.depth = parent.depth + 1 if parent else 0
        (parent.children if parent else roots).append(node)
    level_count = max((node.depth for node in nodes), default=0) + 1
    ring_width = (SUNBURST_OUTER_RADIUS - SUNBURST_INNER_RADIUS) / level_count

    def lay_out_nodes(siblings: list[SunburstNode], start: float, colour: int | None) -> None:
        siblings.sort(key=lambda node: -node.concept.share)
        for index, node in enumerate(siblings):
            node.colour = index % SUNBURST_COLOUR_COUNT if colour is None else colour
            inner_radius = SUNBURST_INNER_RADIUS + ring_width * node.depth
            end = start + min(node.concept.share, _MAX_ARC_FRACTION)
            node.path = _build_arc_path(inner_radius, inner_radius + ring_width, start, end)
            lay_out_nodes(node.children, start, node.colour)
            start = end

    lay_out_nodes(roots, 0, None)
    return roots


def _build_arc_path(inner_radius: float, outer_radius: float, start: float, end: float) -> str:
    """Return SVG path data. `start` and `end` are fractions of a circle, clockwise from the top."""

    def format_point(radius: float, fraction: float) -> str:
        angle = fraction * math.tau
        return f"{radius * math.sin(angle):.2f} {-radius * math.cos(angle):.2f}"

    large_arc_flag = int(end - start > 0.5)
    outer_arc = f"A{outer_radius:.2f} {outer_radius:.2f} 0 {large_arc_flag} 1"
    inner_arc = f"A{inner_radius:.2f} {inner_radius:.2f} 0 {large_arc_flag} 0"
    return (
        f"M{format_point(outer_radius, start)}"
        f"{outer_arc} {format_point(outer_radius, end)}"
        f"L{format_point(inner_radius, end)}"
        f"{inner_arc} {format_point(inner_radius, start)}Z"
    )
