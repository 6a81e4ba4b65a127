"""Antenna and wing lengths of two species of midge (Grogan and Wirth): Af is 1, and Apf is 0."""

import numpy as np

_ANTENNAE = "124 136 138 138 138 140 148 154 156 114 118 120 126 128 130"
_WINGS = "172 174 164 182 190 170 182 182 208 178 196 186 200 200 196"
MIDGES = np.array([_ANTENNAE.split(), _WINGS.split()], float).T / 100
SPECIES = np.repeat([1, 0], [9, 6])
UNKNOWN = np.array([[1.24, 1.80], [1.28, 1.84], [1.40, 2.04]])
