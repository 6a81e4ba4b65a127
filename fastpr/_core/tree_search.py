"""k-nearest search on the kd-tree, for packets of nearby queries that share one descent.

The queries of a packet sit in vector lanes. A box's lower bound is the term between each query and
its nearest point of the box, so it serves every term and rounds as the distances do.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.kdtree import LEAF_ROWS, KDTree, leaves_at, locate, node_span
from fastpr._core.launch import Job, scratch
from fastpr._core.neighbors import (
    NO_ROW,
    Heaps,
    empty_heaps,
    first_lane,
    offer,
    precedes,
    sort_heaps,
)
from fastpr._core.progress import Progress
from fastpr._core.rules import Rule, Weighted
from fastpr._core.simd import (
    F64,
    I64,
    Field,
    Memory,
    Value,
    Variable,
    full,
    loop,
    maximum,
    minimum,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.terms import Extended, Term
from fastpr._core.tile import pack, panel_size, panel_tile, row_starts, tile

PACKET = max(4, LANES_64)
_LEAF_COLUMNS = 4
_LIST_LIMIT = 96  # up to this k, sorted lists in the lanes beat one heap a query
_TASK_QUERIES = 16 * PACKET


class _Packet(NamedTuple):
    panel: Field
    members: Field  # the lanes' queries
    homes: Field  # each one's node of k or more rows, ascending
    values: Field  # the lanes' values under a rule
    totals: Field  # [k][lane], ascending. With heaps, only the entry to beat.
    rows: Field
    leaf_totals: Field  # [point][lane]
    runners_up: Field  # see `Weighted`


def _last(packet: _Packet) -> tuple[Value, Value]:
    at = packet.totals.size - PACKET
    return packet.totals.load(at, PACKET), packet.rows.load(at, PACKET)


@traced()
def _open_packet(queries: Memory, packet: _Packet, rule: Rule | None, heaps: Heaps) -> None:
    width = queries.shape[1]
    pack(
        queries,
        lambda lanes: [packet.members[i] * width for i in lanes],
        width,
        packet.panel,
        0,
        PACKET,
    )
    for at in loop(0, packet.totals.size, PACKET):
        packet.totals.store(at, full(math.inf, F64, PACKET))
        packet.rows.store(at, full(NO_ROW, I64, PACKET))
    if rule is not None:
        members = packet.members.load(0, PACKET)
        packet.totals.store(0, heaps.totals.gather(members))
        packet.values.store(0, rule.values.gather(members))
        packet.runners_up.store(0, full(math.inf, F64, PACKET))


def _box_bound(term: Term, tree: KDTree, node: Value, packet: _Packet) -> Value:
    width, zero = tree.points.shape[1], full(0, F64, PACKET)

    def sides_at(feature: Value) -> tuple[Value, Value]:
        at = 2 * width * node + feature
        return tree.boxes[at], tree.boxes[at + width]

    def lanes_at(feature: Value) -> Value:
        return packet.panel.load(feature * PACKET, PACKET)

    def nearest_in_box(feature: Value, query: Value) -> list[Value]:
        low, high = sides_at(feature)
        return [minimum(maximum(query, low), high)]

    def least_gap(feature: Value, _: Value) -> list[Value]:
        """A residue can narrow the gap of the values, so the two are bounded together."""
        places = feature, width // 2 + feature
        query, residue = map(lanes_at, places)
        (low, high), (least, most) = map(sides_at, places)
        below = (low - query) + (least - residue)
        above = (query - high) + (residue - most)
        return [maximum(maximum(below, above), 0)]

    if isinstance(term, Extended):
        return tile(term.inner, width // 2, lambda _: zero, least_gap, [zero])[0]
    return tile(term, width, lanes_at, nearest_in_box, [zero])[0]


@traced(types.boolean)
def _may_improve(
    term: Term, tree: KDTree, node: Value, packet: _Packet, rule: Rule | None
) -> Value:
    bound = _box_bound(term, tree, node, packet)
    if rule is None:
        return precedes(bound, tree.first_rows[node], *_last(packet)).any()
    cost = rule.cost(bound, packet.values.load(0, PACKET), rule.nodes[node])
    may_improve = (cost < _last(packet)[0]).any()
    if isinstance(rule, Weighted):
        with when(~may_improve):
            packet.runners_up.store(0, minimum(cost, packet.runners_up.load(0, PACKET)))
    return may_improve


@traced()
def _keep_cheapest(
    term: Term, tree: KDTree, start: Value, stop: Value, packet: _Packet, rule: Rule
) -> None:
    best, rows = map(Variable, _last(packet))
    runners_up = Variable(packet.runners_up.load(0, PACKET))
    members, values = packet.members.load(0, PACKET), packet.values.load(0, PACKET)
    for first in loop(start, stop, _LEAF_COLUMNS):
        starts = row_starts(tree.points, first, stop)
        totals = panel_tile(term, packet.panel, 0, PACKET, tree.points, starts, _LEAF_COLUMNS)
        for column, total in enumerate(totals):
            row = minimum(first + column, stop - 1)
            cost = where(members.equals(row), math.inf, rule.cost(total, values, rule.values[row]))
            if isinstance(rule, Weighted):  # a ragged edge offers its last row again
                loser = where(rows.value.equals(row), math.inf, maximum(best.value, cost))
                runners_up.value = minimum(loser, runners_up.value)
            rows.value = where(cost < best.value, row, rows.value)
            best.value = minimum(cost, best.value)
    packet.totals.store(0, best.value)
    packet.rows.store(0, rows.value)
    packet.runners_up.store(0, runners_up.value)


@traced(types.int64)
def _measure_leaf(term: Term, tree: KDTree, start: Value, stop: Value, packet: _Packet) -> Value:
    """Fill `leaf_totals`, and give a bit for each point that some query may keep."""
    worst, _ = _last(packet)
    hits = Variable(full(0, I64))
    for first in loop(start, stop, _LEAF_COLUMNS):
        starts = row_starts(tree.points, first, stop)
        totals = panel_tile(term, packet.panel, 0, PACKET, tree.points, starts, _LEAF_COLUMNS)
        for column, total in enumerate(totals):
            place = first - start + column
            packet.leaf_totals.store(place * PACKET, total)
            hits.value |= (total <= worst).any().astype(I64) << place
    return hits.value & ((full(1, I64) << (stop - start)) - 1)


@traced()
def _insert(packet: _Packet, place: Value, row: Value) -> None:
    """Put a leaf's point into every lane's sorted list, without a branch."""
    moving_total = packet.leaf_totals.load(place * PACKET, PACKET)
    carried = Variable(moving_total), Variable(full(row, I64, PACKET))
    for at in loop(0, packet.totals.size, PACKET):
        held = packet.totals.load(at, PACKET), packet.rows.load(at, PACKET)
        shifts = precedes(moving_total, row, *held)
        for memory, old, new in zip((packet.totals, packet.rows), held, carried, strict=True):
            memory.store(at, where(shifts, new.value, old))
            new.value = where(shifts, old, new.value)


@traced(types.boolean)
def _is_home(packet: _Packet, node: Value) -> Value:
    return packet.homes.load(0, PACKET).equals(node).any()


@traced()
def _prefetch_ahead(queries: Memory, order: Memory, first: Value, heaps: Heaps) -> None:
    """Queries are met in the tree's order, so their rows and results are scattered in memory."""
    k = heaps.totals.shape[1]
    for at in loop(first, minimum(first + PACKET, order.size)):
        queries.prefetch(order[at] * queries.shape[1])
        for memory in heaps:
            memory.prefetch(order[at] * k)
            memory.prefetch(order[at] * k + k - 1)


@traced()
def _close_packet(packet: _Packet, size: Value, rule: Rule | None, heaps: Heaps) -> None:
    k = heaps.totals.shape[1]
    for lane in loop(0, size):
        if isinstance(rule, Weighted):
            with when(rule.runners_up.size > 0):
                rule.runners_up[packet.members[lane]] = packet.runners_up[lane]
        for rank in loop(0, k):
            for target, source in zip(heaps, (packet.totals, packet.rows), strict=True):
                target[packet.members[lane] * k + rank] = source[rank * PACKET + lane]


@helper
def _offer_leaf(
    tree: KDTree, start: int, hits: int, packet: _Packet, size: int, heaps: Heaps
) -> None:
    while hits:
        place = first_lane(hits)
        hits &= hits - 1
        for lane in range(size):
            total = packet.leaf_totals[place * PACKET + lane]
            if total <= packet.totals[lane]:
                offer(heaps, packet.members[lane], total, tree.rows[start + place])
    for lane in range(PACKET):
        packet.totals[lane] = heaps.totals[packet.members[lane], 0]
        packet.rows[lane] = heaps.rows[packet.members[lane], 0]


@helper
def _plan_visits(homes: Array, pending: Array) -> tuple[int, int]:
    """Stack the nodes to visit, and give the stack's height without and with the homes.

    The homes come off first, so that every lane has a bound. Then comes the node above them all,
    and the rest of the tree from the nearest part outwards.
    """
    above, last, height = homes[0], homes[PACKET - 1], 0
    while above != last:
        above, last = above >> 1, last >> 1
    while above >> height > 1:
        height += 1
    for top in range(height):
        pending[top] = (above >> (height - 1 - top)) ^ 1
    pending[height], pending[height + 1], top = above, homes[0], height + 2
    for lane in range(1, PACKET):
        pending[top] = homes[lane]
        top += homes[lane] != homes[lane - 1]
    return height + 1, top


@kernel
def _search(
    job: Job,
    term: Term,
    tree: KDTree,
    queries: Array,
    places: tuple[Array, Array],
    home_height: int,
    heaps: Heaps,
    visits: Array,
    rule: Rule | None,
) -> None:
    (leaves, order), listed = places, heaps.totals.shape[1] <= _LIST_LIMIT
    entries = (heaps.totals.shape[1] if listed else 1) * PACKET
    packet = _Packet(
        scratch(job, panel_size(queries.shape[1], PACKET), np.float64),
        scratch(job, PACKET, np.int64),
        scratch(job, PACKET, np.int64),
        scratch(job, PACKET, np.float64),
        scratch(job, entries, np.float64),
        scratch(job, entries, np.int64),
        scratch(job, LEAF_ROWS * PACKET, np.float64),
        scratch(job, PACKET, np.float64),
    )
    pending = scratch(job, tree.depth + PACKET + 3, np.int64)
    for task in job:
        visited = 0
        for first in range(
            task * _TASK_QUERIES, min((task + 1) * _TASK_QUERIES, len(order)), PACKET
        ):
            size = min(PACKET, len(order) - first)
            for lane in range(PACKET):
                packet.members[lane] = order[first + min(lane, size - 1)]
                packet.homes[lane] = leaves[first + min(lane, size - 1)] >> home_height
            _open_packet(queries, packet, rule, heaps)
            _prefetch_ahead(queries, order, first + PACKET, heaps)
            guide, (away, top) = packet.members[size // 2], _plan_visits(packet.homes, pending)
            while top:
                top -= 1
                away = away if top >= away else len(pending)  # once the homes are done
                node = pending[top]
                if (top < away and _is_home(packet, node)) or not _may_improve(
                    term, tree, node, packet, rule
                ):
                    continue
                if not node >> tree.depth:
                    near = 2 * node + (queries[guide, tree.axes[node]] > tree.splits[node])
                    pending[top], pending[top + 1] = near ^ 1, near
                    top += 2
                    continue
                start, stop = node_span(len(tree.points), node, tree.depth)
                visited += 1
                if rule is not None:
                    _keep_cheapest(term, tree, start, stop, packet, rule)
                    continue
                hits = _measure_leaf(term, tree, start, stop, packet)
                if not listed:
                    _offer_leaf(tree, start, hits, packet, size, heaps)
                while listed and hits:
                    _insert(packet, first_lane(hits), tree.rows[start + first_lane(hits)])
                    hits &= hits - 1
            if listed:
                _close_packet(packet, size, rule, heaps)
        visits[task] = visited


def _run(
    term: Term,
    tree: KDTree,
    queries: Array,
    places: tuple[Array, Array],
    heaps: Heaps,
    rule: Rule | None = None,
    progress: Progress = None,
) -> int:
    """Fill the heaps, and count the leaves visited."""
    k, n_queries = heaps.totals.shape[1], len(places[1])
    home_height = min(tree.depth, ((k - 1) // (len(tree.points) >> tree.depth)).bit_length())
    visits = np.empty(-(-n_queries // _TASK_QUERIES), np.int64)
    cost = n_queries * min((k + 8) * 2.0 ** min(queries.shape[1] + 1, 40), tree.points.size)
    args = term, tree, queries, places, home_height, heaps, visits, rule
    _search(len(visits), cost, *args, progress=progress)
    return int(visits.sum())


def search_tree(
    term: Term, tree: KDTree, queries: Array, k: int, progress: Progress = None
) -> Heaps:
    """Each query's k nearest rows and their totals, ascending."""
    shape, listed = (len(queries), k), k <= _LIST_LIMIT
    heaps = Heaps(np.empty(shape), np.empty(shape, np.int64)) if listed else empty_heaps(*shape)
    if queries.shape == tree.points.shape and queries.base is tree.points:  # its own, in order
        order = np.arange(len(queries))
        places = leaves_at(tree, order), order
    else:
        places = locate(tree, queries)
    _run(term, tree, queries, places, heaps, None, progress)
    if not listed:
        sort_heaps(heaps)
    return heaps


def search_by_rule(term: Term, tree: KDTree, rule: Rule, places: Array, found: Heaps) -> None:
    """For the tree's own points at the ascending `places`, the other point of least cost.

    `found` has one entry a point, and holds the cost to beat. Rows are places in the tree, or
    `NO_ROW` if none beats it.
    """
    _run(term, tree, frozen(tree.points), (leaves_at(tree, places), places), found, rule)


def visited_share(term: Term, tree: KDTree, queries: Array, k: int) -> float:
    """The share of the leaves that a search visits, from a few packets of these queries."""
    _, order = locate(tree, queries)
    firsts = np.linspace(0, max(0, len(order) - PACKET), 4).astype(np.int64)
    sample = frozen(queries[order[(firsts[:, None] + np.arange(PACKET)).ravel() % len(order)]])
    visits = _run(term, tree, sample, locate(tree, sample), empty_heaps(len(sample), k))
    return float(visits / len(firsts) / 2**tree.depth)
