"""Rules for searches in which a pair's cost depends on a value that each row carries.

`values` has one float64 a row. On a tree, `nodes` has one a node, joined from its rows' values so
that the cost with the node's value is a lower bound.
"""

import math
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numba import types

from fastpr._core.jit import kernel
from fastpr._core.kdtree import KDTree, node_span
from fastpr._core.launch import Job
from fastpr._core.simd import Field, Value, maximum, traced, where

NO_NODES = np.empty(0)


class Rule(Protocol):
    @property
    def values(self) -> Field: ...
    @property
    def nodes(self) -> Field: ...
    def cost(self, total: Value, a: Value, b: Value) -> Value: ...
    def allowance(self, cost: Value, a: Value, b: Value) -> Value:
        """The greatest total that gives at most this cost."""

    def join(self, a: Value, b: Value) -> Value: ...


class Weighted(NamedTuple):
    """The total over the sum of the values. With inverse weights, that is Ward's cost.

    A row whose value is NaN is never found. A search on a tree writes `runners_up`, unless that
    is empty: for each query, a lower bound on the cost of all rows but the one found.
    """

    values: Field
    nodes: Field = NO_NODES
    runners_up: Field = NO_NODES

    def cost(self, total: Value, a: Value, b: Value) -> Value:
        return total / (a + b)

    def allowance(self, cost: Value, a: Value, b: Value) -> Value:
        return cost * (a + b)

    def join(self, a: Value, b: Value) -> Value:
        return maximum(b, a)


class Foreign(NamedTuple):
    """The total, between rows of different labels only. Labels are whole numbers from 0."""

    values: Field
    nodes: Field = NO_NODES

    def cost(self, total: Value, a: Value, b: Value) -> Value:
        return where(a.equals(b), math.inf, total)

    def allowance(self, cost: Value, a: Value, b: Value) -> Value:
        return where(a.equals(b), -math.inf, cost)

    def join(self, a: Value, b: Value) -> Value:
        return where(a.equals(b), a, -1)


_Rule = TypeVar("_Rule", bound=Weighted | Foreign)


@traced(types.float64)
def cost_of(rule: Rule, total: Value, a: Value, b: Value) -> Value:
    return rule.cost(total, rule.values[a], rule.values[b])


@traced(types.float64)
def _join(rule: Rule, a: Value, b: Value) -> Value:
    return rule.join(a, b)


@kernel
def _join_nodes(job: Job, rule: Rule, depth: int) -> None:
    for _ in job:
        for leaf in range(1 << depth, 2 << depth):
            start, stop = node_span(len(rule.values), leaf, depth)
            joined = rule.values[start]
            for row in range(start + 1, stop):
                joined = _join(rule, joined, rule.values[row])
            rule.nodes[leaf] = joined
        for node in range((1 << depth) - 1, 0, -1):
            rule.nodes[node] = _join(rule, rule.nodes[2 * node], rule.nodes[2 * node + 1])


def on_tree(rule: _Rule, tree: KDTree) -> _Rule:
    """The rule with its nodes' values. `values` is in the tree's order."""
    rule = cast(_Rule, rule._replace(nodes=np.empty(len(tree.boxes))))
    _join_nodes(1, 0, rule, tree.depth)
    return rule
