from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from afed_lightning.errors import TrainingError
from afed_lightning.privacy.secure_sum import Masker, flatten, recover, unflatten, unmask


def sites(count):
    maskers = [Masker(f"site {number}") for number in range(count)]
    return maskers, {masker.site: masker.public_key for masker in maskers}


@given(arrays(np.int64, st.tuples(st.integers(2, 6), st.integers(0, 9)), elements=st.integers(-(2**60), 2**60)))
def test_the_secure_sum_equals_the_plain_sum(values):
    maskers, members = sites(len(values))
    masked = [masker.mask(row, "sum", "question", members)[0] for masker, row in zip(maskers, values, strict=True)]
    assert unmask(masked, [masker.reveal("sum") for masker in maskers]).tolist() == values.sum(0).tolist()


def test_one_answer_stays_masked_after_its_own_seed_is_revealed():
    (masker, *_), members = sites(3)
    seen = []
    for name in ("first", "second"):
        masked, _ = masker.mask(np.zeros(4096, np.int64), name, "question", members)
        seen.append(unmask([masked], [masker.reveal(name)]))
    assert len(np.unique(seen)) == 2 * 4096
    assert np.unpackbits(seen[0].view(np.uint8)).mean() == pytest.approx(0.5, abs=0.01)


def test_masks_do_not_cancel_when_sites_were_asked_different_questions():
    maskers, members = sites(3)
    masked = [m.mask(np.ones(2, np.int64), "sum", asked, members)[0] for m, asked in zip(maskers, "aab", strict=True)]
    assert 3 not in unmask(masked, [masker.reveal("sum") for masker in maskers])


def test_any_majority_recovers_a_seed_and_fewer_do_not():
    maskers, members = sites(5)
    sealed = [masker.mask(np.ones(1, np.int64), "sum", "question", members)[1] for masker in maskers][0]  # noqa: RUF015
    gone, *peers = maskers
    shares = {peer.site: peer.unseal("sum", {gone.site: sealed[peer.site]})[gone.site] for peer in peers}
    for count in (2, 3):
        for some in combinations(shares.items(), count):
            assert (recover(dict(some), list(members)) == gone.reveal("sum")) == (count == 3)
    with pytest.raises(TrainingError, match="no member"):
        peers[0].unseal("sum", {gone.site: sealed[peers[1].site]})


def test_a_site_neither_repeats_a_mask_nor_unmasks_an_abandoned_sum():
    (masker, *_), members = sites(3)
    for name in ("first", "second"):
        masker.mask(np.ones(1, np.int64), name, "question", members)
    with pytest.raises(TrainingError, match="abandoned"):
        masker.reveal("first")
    with pytest.raises(TrainingError, match="twice"):
        masker.mask(np.ones(1, np.int64), "first", "question", members)


def test_fields_keep_their_shapes_in_one_vector_and_fractions_are_refused():
    vector, layout = flatten({"weights": {"b": np.array([[1, 2]]), "a": np.int64(3)}, "rows": np.array([4])})
    assert vector.tolist() == [4, 3, 1, 2]
    np.testing.assert_equal(unflatten(vector, layout), {"weights": {"b": [[1, 2]], "a": 3}, "rows": [4]})
    assert unflatten(*flatten({"columns": {}})) == {"columns": {}}
    with pytest.raises(TypeError):
        flatten({"mean": np.array([0.5])})
