import pickle

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl


def by_hand(documents, length):
    """Each packed row, as (token, segment, position)."""
    rows = [[]]
    for document in documents:
        for at, token in enumerate(document):
            if len(rows[-1]) == length:
                rows.append([])
            _, segment, position = rows[-1][-1] if rows[-1] else (0, 0, 0)
            rows[-1].append((token, segment, position + 1) if at and rows[-1] else (token, segment + 1, 0))
    return [row + [(0, 0, 0)] * (length - len(row)) for row in rows if row]


@given(st.lists(st.integers(0, 12) | st.just(700), min_size=1, max_size=12), st.integers(1, 20), st.booleans())
def test_packing_equals_a_plain_loop(lengths, length, is_mapped):
    documents = np.split(np.arange(1, sum(lengths) + 1, dtype=np.int32), np.cumsum(lengths)[:-1])
    ds = bl.Dataset({"ids": documents, "label": lengths})
    packed = bl.pack(ds.map(ids=bl.Apply(np.copy, pure=True)) if is_mapped else ds, "ids", length)
    expected = np.array(by_hand(documents, length)).reshape(-1, length, 3)
    assert list(packed.fields) == ["ids", "segment", "position"] and len(packed) == len(expected)
    rows = np.random.default_rng(0).integers(0, len(packed) or 1, 9 if len(packed) else 0)
    for batch in bl.Loader(bl.concat([packed, packed[rows]]).with_index(), 50, shuffle=True):
        wanted = np.concatenate([expected, expected[rows]])[batch["index"]]
        assert np.array_equal(np.stack([batch["ids"], batch["segment"], batch["position"]], -1), wanted)
        assert batch["ids"].dtype == np.int32 and batch["ids"].flags.writeable


@pytest.mark.parametrize("lengths", [[3, 0, 5000, 1, 40], [7] * 9])
def test_documents_in_tables_are_read_in_excerpts(tmp_path, lengths):
    import pyarrow.parquet

    documents = np.split(np.arange(1, sum(lengths) + 1, dtype=np.uint16), np.cumsum(lengths)[:-1])
    pyarrow.parquet.write_table(pyarrow.table({"ids": documents}), tmp_path / "text.parquet")
    ds = bl.open(tmp_path / "text.parquet")
    for source, parts in (ds, documents), (bl.concat([ds[::-1], ds.cache()]), documents[::-1] + documents):
        packed = bl.pack(source, "ids", 16)
        rows = np.random.default_rng(0).permutation(len(packed))
        assert np.array_equal(packed["ids"][rows], np.array(by_hand(parts, 16))[rows, :, 0])


def test_the_last_row_takes_the_pad_value_and_rows_may_have_more_axes():
    packed = bl.pack(bl.Dataset({"x": [np.ones((2, 3)), np.ones((3, 3))]}).map(x=bl.Pad(value=-1)), "x", 4)
    assert pickle.loads(pickle.dumps(packed))[1]["x"][:, 0].tolist() == [1, -1, -1, -1]
    assert packed["x"][[]].shape == (0, 4, 3) and packed["position"][[]].shape == (0, 4)


def test_a_state_is_refused_for_other_documents_or_another_length():
    def loader(documents, length):
        return bl.Loader(bl.pack(bl.Dataset({"x": documents}), "x", length), 1)

    state = loader([[1, 2], [3, 4, 5]], 3).state_dict()
    loader([[1, 2], [3, 4, 5]], 3).load_state_dict(state)
    for other in loader([[1, 2], [3, 4, 6]], 3), loader([[1, 2], [3, 4, 5]], 4):
        with pytest.raises(bl.Error, match="other data"):
            other.load_state_dict(state)


def test_what_cannot_be_packed_shows_the_way_on():
    ds = bl.Dataset({"text": ["a b", "c"], "tokens": [[1, 2], [3]], "n": [1, 2]})
    for source, name, message in [
        (ds, "text", "tokenize"),
        (ds, "n", "array"),
        (ds.map(tokens=abs), "tokens", "pure="),
    ]:
        with pytest.raises(bl.Error, match=message):
            bl.pack(source, name, 4)
    grown = [1]
    packed = bl.pack(ds.map(tokens=bl.Apply(lambda x: x.repeat(grown[0]), pure=True)), "tokens", 4)
    grown[0] = 2
    with pytest.raises(bl.Error, match="length has changed"):
        packed[0]


def test_a_flat_array_of_tokens_is_shown_how_to_be_cut():
    with pytest.raises(bl.Error, match=r"reshape\(-1, 8\)"):
        bl.pack(bl.Dataset({"tokens": np.arange(100)}), "tokens", 8)


def test_a_damaged_clip_is_not_left_out_in_silence(tmp_path):
    for number in range(6):
        soundfile.write(tmp_path / f"{number}.wav", np.zeros(100), 8000)
    assert len(bl.pack(bl.open(tmp_path), "audio", 50)) == 12
    (tmp_path / "2.wav").write_bytes((tmp_path / "2.wav").read_bytes()[:20])
    with pytest.raises(bl.RecordError, match=r"2\.wav"):
        bl.pack(bl.open(tmp_path), "audio", 50)
