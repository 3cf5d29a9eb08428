import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.encoding import Categorical, Encoded, Numeric, TableFeatures

COLUMNS = st.lists(st.tuples(st.booleans(), st.integers(1, 5), st.booleans()), min_size=1, max_size=4)


@given(COLUMNS, st.integers(0, 999))
def test_the_product_of_unexpanded_rows_is_that_of_the_expanded_ones(columns, seed):
    rng, inputs, encoded = np.random.default_rng(seed), [], []
    for numeric, size, flags_missing in columns:
        if numeric:
            inputs.append(Numeric("n", Notation("number"), list(range(size)), 0, flags_missing))
            encoded.append(inputs[-1].encode(rng.choice([np.nan, -9, 0, 0.3, 1, 2.5, size - 1, 99], 40)))
        else:
            inputs.append(Categorical("c", list("abcde"[:size]), flags_missing))
            encoded.append(Encoded(None, rng.integers(-1, inputs[-1].indicators, 40, np.int32)))
    features = TableFeatures(inputs, encoded)
    matrix = rng.standard_normal((features.width, 3))
    expected = features[np.arange(5, 40)] @ matrix
    np.testing.assert_allclose(features.product(slice(5, 100))(matrix), expected, atol=1e-12)
