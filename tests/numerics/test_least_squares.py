import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skedast.numerics.least_squares import accumulate_row, compute_sandwich, invert_triangular, remove_group_means

# Each test compiles a function.
pytestmark = pytest.mark.slow


def call_compiled(function, *arguments):
    numba.njit(lambda values: function(*values))(arguments)


def test_accumulate_row_adds_weighted_outer_product():
    row, gram = np.array([2.0, 0.0, -3.0]), np.ones((3, 3))
    call_compiled(accumulate_row, gram, row, 3, 0.5)
    assert_allclose(gram, 1 + np.tril(0.5 * np.outer(row, row)))


def test_remove_group_means_matches_centered_columns():
    columns, groups = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 2
    gram, totals = columns.T @ columns, columns.T @ np.eye(3)[groups]
    call_compiled(remove_group_means, gram, totals, np.array([6.0, 6.0, 0.0]))
    centered = columns - totals.T[groups] / 6
    assert_allclose(np.tril(gram), np.tril(centered.T @ centered))


def test_invert_triangular_matches_numpy():
    upper, inverse = np.triu(np.random.default_rng(0).uniform(1, 2, (4, 4))), np.empty((4, 4))
    call_compiled(invert_triangular, upper, 4, inverse)
    assert_allclose(inverse, np.linalg.inv(upper))


def test_compute_sandwich_in_place_matches_matrix_product():
    bread, scores = np.random.default_rng(0).normal(size=(2, 4, 4))
    meat = scores.T @ scores
    expected = bread @ meat @ bread.T
    call_compiled(compute_sandwich, bread, meat, 4, np.empty((4, 4)), meat)
    assert_allclose(meat, expected)
