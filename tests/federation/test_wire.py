import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from afed_lightning.federation.wire import BadMessage, Masked, checked, from_bytes, to_bytes

MESSAGE = {"name": "é", "arguments": {"weights": np.arange(6.0).reshape(2, 3).T, "round": 3, "sites": [None, True]}}


def framed(text, arrays=()):
    rest = to_bytes(list(arrays))
    return len(text).to_bytes(8) + text + rest[8 + int.from_bytes(rest[:8]) :]


def test_json_and_arrays_come_back_as_they_were_sent():
    np.testing.assert_equal(from_bytes(to_bytes(MESSAGE)), MESSAGE)


def test_nothing_but_json_and_arrays_can_be_sent():
    with pytest.raises(TypeError, match="function cannot be sent"):
        to_bytes({"measure": lambda: 0})


@pytest.mark.parametrize(
    "content",
    [
        b"",
        pickle.dumps({"a": 1}),
        to_bytes(MESSAGE)[:-1],
        framed(b"[" * 100_000),
        framed(b'{"\\u0000array": "7"}'),
        framed(b'[{"\\u0000array": "0"}, {"\\u0000array": "0"}]', [np.zeros(1)]),
    ],
    ids=["empty", "pickle", "cut short", "deep", "no such array", "one array twice"],
)
def test_bytes_that_are_no_message_are_refused(content):
    with pytest.raises(BadMessage):
        from_bytes(content)


@given(st.integers(0, len(to_bytes(MESSAGE)) - 1), st.integers(0, 255))
def test_a_damaged_message_is_read_or_refused_but_raises_nothing_else(position, byte):
    content = bytearray(to_bytes(MESSAGE))
    content[position] = byte
    with suppress(BadMessage):
        assert isinstance(from_bytes(bytes(content)), dict)


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        (str, "a", 1),
        (list[str], ["a"], ["a", 1]),
        (dict[str, int], {"a": 1}, {"a": "1"}),
        (Masked, np.zeros(2, np.uint64), np.zeros(2)),
        (Masked, np.zeros(2, np.uint64), np.zeros((2, 1), np.uint64)),
    ],
)
def test_an_entry_of_the_wrong_form_is_named(form, good, bad):
    checked({"entry": good}, entry=form)
    for message in ({"entry": bad}, {}, []):
        with pytest.raises(BadMessage, match="'entry'"):
            checked(message, entry=form)
