"""Long JSON is read and written in pieces, and nothing else about it may differ."""

import json
from functools import partial

import jiter
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_core import pacing
from opwire_core.errors import OpwireError
from opwire_core.wire import json_tensors, pieces

whole = partial(jiter.from_json, catch_duplicate_keys=True)

texts = st.text('a,"\\[]{}:é\n', max_size=6)
documents = st.recursive(
    st.integers(-9, 999) | st.booleans() | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=30,
)


def outcome(parse, text):
    try:
        return json.dumps(parse(text))
    except ValueError as error:
        return "a key twice" if "duplicate key" in str(error) else str(error).partition(" at ")[0]


def in_pieces(text, size):
    with pytest.MonkeyPatch.context() as patch, pieces.freed_in_pieces():
        patch.setattr(pieces, "PIECE", size)
        return pieces.parse_in_pieces(text, whole)


@settings(max_examples=150)
@given(documents, st.sampled_from([None, 1]), st.randoms(use_true_random=False))
def test_any_text_cut_anywhere_parses_as_it_does_whole(document, indent, random):
    text = json.dumps({"a": document, "b": [document]}, indent=indent, ensure_ascii=False).encode()
    for size in 2, 3, 7, 20:
        assert json.dumps(in_pieces(text, size)) == json.dumps(whole(text))
        at, odd = random.randrange(len(text)), random.choice(["", *',"[]{}\\']).encode()
        for broken in text[:at] + odd + text[at:], text[:at] + odd + text[at + 1 :], text[:at]:
            assert outcome(partial(in_pieces, size=size), broken) == outcome(whole, broken)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1, "b": 2, "a": 3}',
        '{"": 1, "b": 2, "": 3}',
        '{"a": 1, "b": 2, "a": ]}',
        '[{"a": 1,\n"b": 2,\n"a": [tru, 4]}]',
        '{"a": 1, "b": 2, "c": ], "a": 3}',
        '{"a": {"b": 1, "c": 2}, "a":"\\q"}',
        '{"a": 1, "b": 2, "a":',
        "[1, 2, 3,]",
        "[[1, 2], [, 3]]",
        "[1, 2], [3, 4]",
        "[1, 2, 3}, 4]",
        *("[" * depth + "1, 2, 3" + "]" * depth for depth in (199, 200, 201, 202, 300)),
    ],
    ids=lambda text: f"{text[:24]}{len(text)}",
)
def test_a_fault_at_a_cut_is_the_same_fault(text):
    for size in range(2, 12):
        ours = outcome(partial(in_pieces, size=size), text.encode())
        assert ours == outcome(whole, text.encode())


def test_of_two_keys_that_repeat_the_first_is_named():
    for size in range(2, 40):
        with pytest.raises(ValueError, match='duplicate key "a"'):
            in_pieces(b'{"a":1,"b":2,"a":3,"c":1,"c":2}', size)


@pytest.mark.parametrize("space", [" ", "\n"])
def test_a_fault_is_reported_at_its_own_line_and_column(space):
    text = ('{"x": [' + f"[1],{space}" * 100 + "[1 2]]}").encode()
    with pytest.raises(ValueError, match="line") as expected:
        whole(text)
    with pytest.raises(ValueError, match=f"^{str(expected.value).replace('[', '.')}$"):
        in_pieces(text, 100)


def test_no_step_of_reading_or_writing_takes_in_more_than_a_piece(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 1000)
    monkeypatch.setattr(pacing, "STRIDE", 250)
    text, checks = json.dumps({"x": [[n] for n in range(50_000)]}).encode(), []
    with pacing.checked_by(lambda: checks.append(None)):
        document = json_tensors.decode(text)
        assert len(checks) >= len(text) // 1000 + 2 * 199
        checks.clear()
        written = json_tensors.encode(document)
        assert len(checks) == 199
    np.testing.assert_array_equal(document["x"], np.arange(50_000.0)[:, None])
    assert json.loads(written)["x"]["data"] == list(range(50_000))


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        ([0, 1, 2, 3, 4, None], "element 5"),
        ({"dtype": "float16", "data": [0, 1, 2, 3, 1e9]}, "element 4: 1000000000.0"),
        ({"dtype": "int8", "data": [0, 1, 2, 300]}, "element 3: 300"),
        ([[0], [1], [2], [3, 4]], r"\[0\] is beside \[3, 4\]"),
        ([0, 1, 2, [3]], r"0 is beside \[3\]"),
    ],
)
def test_a_fault_in_a_later_stride_is_placed_right(monkeypatch, tensor, words):
    monkeypatch.setattr(pacing, "STRIDE", 2)
    with pytest.raises(OpwireError, match=words):
        json_tensors.read_value(tensor)
