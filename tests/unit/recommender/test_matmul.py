"""The sparse kernels agree with SciPy, and `IdMapping` agrees with a dictionary."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array

from paperwake.shared.recommender.sparse.csr import build_csr, intersect_mask, top_k_per_row
from paperwake.shared.recommender.sparse.id_mapping import IdMapping
from paperwake.shared.recommender.sparse.matmul import (
    add_matrices,
    compact_columns,
    matmul_dense,
    matmul_sparse,
    matmul_transposed,
)

weight_strategy = st.sampled_from([0.0, 0.0, 0.0, 0.5, 1.0, 3.0])


@st.composite
def draw_matrices(draw):
    """Draw two matrices of one shape, and a third with an independent row count."""
    row_count, other_row_count, column_count = (
        draw(st.integers(minimum, 9)) for minimum in (0, 0, 1)
    )
    shapes = (row_count, column_count), (row_count, column_count), (other_row_count, column_count)
    return [
        draw(arrays(float, shape, elements=weight_strategy, fill=st.nothing())) for shape in shapes
    ]


@given(draw_matrices())
def test_sums_and_products_match_dense_arithmetic(dense_matrices):
    a, b, c = dense_matrices
    sparse_a, sparse_b, sparse_c = map(csr_array, dense_matrices)
    assert (add_matrices(sparse_a, sparse_b, sparse_a).toarray() == 2 * a + b).all()
    assert (matmul_transposed(sparse_a, sparse_c) == a @ c.T).all()
    assert (matmul_dense(sparse_a, csr_array(c.T)) == a @ c.T).all()
    assert (matmul_sparse(sparse_a, csr_array(c.T)).toarray() == a @ c.T).all()
    assert intersect_mask(sparse_a, sparse_b).tolist() == (b[a > 0] > 0).tolist()
    compacted, used_columns = compact_columns(sparse_a)
    assert sorted(used_columns) == np.flatnonzero(a.any(axis=0)).tolist()
    assert (compacted.toarray() == a[:, used_columns]).all()


@given(draw_matrices(), st.integers(0, 10))
def test_top_k_is_in_descending_order_and_the_lower_column_wins_a_tie(dense_matrices, k):
    top_k = top_k_per_row(csr_array(dense_matrices[0]), k)
    for row, values in enumerate(dense_matrices[0]):
        expected = sorted(np.flatnonzero(values), key=lambda column: -values[column])[:k]
        assert top_k.indices[top_k.indptr[row] : top_k.indptr[row + 1]].tolist() == expected


def test_build_csr_sets_the_same_attributes_as_scipy():
    csr_arrays = np.array([2.0, 1.0]), np.array([3, 0]), np.array([0, 0, 2])
    actual = build_csr(*csr_arrays, 4)
    expected = csr_array(csr_arrays, shape=(2, 4))
    assert vars(actual).keys() == vars(expected).keys()
    assert repr(actual) == repr(expected)
    assert (actual + expected).toarray().tolist() == [[0, 0, 0, 0], [2, 0, 0, 4]]


@given(st.lists(st.lists(st.integers(0, 40) | st.integers(0, 2**63 - 1), max_size=30)))
def test_an_id_mapping_assigns_indices_in_insertion_order(batches):
    mapping = IdMapping()
    expected_indices = {0: 0}
    for batch in batches:
        keys = np.array(batch, np.int64)
        assert mapping.get_indices(keys).tolist() == [expected_indices.get(key, 0) for key in batch]
        assert mapping.add_keys(keys).tolist() == [
            expected_indices.setdefault(key, len(expected_indices)) for key in batch
        ]
    assert mapping.keys[: len(mapping)].tolist() == list(expected_indices)
