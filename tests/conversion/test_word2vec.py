"""word2vec's and GloVe's files, as gensim writes them, and as people then save them."""

from pathlib import Path

import pytest
from converting import assert_serves, convert, convert_as_the_server_says, keys, refusal, vectors
from gensim.models import KeyedVectors

IDS, ROWS = keys(), vectors()


def save(path, words, rows, **options):
    keyed = KeyedVectors(rows.shape[1])
    keyed.add_vectors(list(map(str, words)), rows)
    keyed.save_word2vec_format(path, **options)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("items.vec", {}),
        ("items.txt", {"write_header": False}),
        ("items.bin", {"binary": True}),
        ("items.bin", {}),
    ],
    ids=["word2vec", "glove", "binary", "text named as binary"],
)
def test_each_form(name, options, suffix):
    save(name + suffix, IDS, ROWS, **options)
    convert_as_the_server_says(name + suffix)
    assert_serves({"items": (IDS, ROWS)})


def test_many_blocks_and_the_words_that_the_programs_add():
    rows = vectors(25_000, 3)
    save("items.txt", ["</s>", *range(24_998), "<unk>"], rows)
    assert "Passed over: '</s>', '<unk>'" in convert("items.txt")
    assert_serves({"items": (range(24_998), rows[1:-1])})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2 2\r\n7 0.5 -1e0 \r\n\r\n9 2 3",
        "7\t0.5\t-1\n  9\t2.0\t+3\n\n",
        "2 2\r7 .5 -1.\r9 2 3\r",
    ],
)
def test_text_as_people_save_it(text):
    Path("items.txt").write_bytes(text.encode())
    convert("items.txt")
    assert_serves({"items": ([7, 9], [[0.5, -1], [2, 3]])})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 2\n7 1 2\nking 3 4\n", "items.txt:3: 'king' is not an integer id. If the ids are str"),
        ("7 1 2\nTotal 1 2\n", "items.txt:2: 'Total'"),
        ("0.5 1 2\n", "items.txt:1: '0.5' is not an integer id"),
        ("3 2\n7 1 2\n9 3 4\n", "has 2 vectors, but its first line says 3"),
        ("2 3\n7 1 2\n9 3 4\n", "items.txt:2: expected 3 numbers, not 2"),
        ("7 1 2\n8 1\n9 1 2 3\n", "items.txt:2: expected 2 numbers, not 1"),
        ("7 1 2\n8\n", "items.txt:2: expected 2 numbers, not 0"),
        ("2 2\n7 0,5 1\n9 3 4\n", "items.txt:2: '0,5' is not a number"),
        ("7 1 2\n07 3 4\n", "both have the id 7"),
        ("7 1 nan\n", "NaN"),
        (f"{2**63} 1 2\n-5 1 2\n", "items.txt:2: with -5, the ids fit no 64-bit type"),
        ("id,a,b\n7,1,2\n", "line 1 is not an id and numbers"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_line(text, message):
    Path("items.txt").write_text(text)
    assert message in refusal("items.txt")


def test_other_encodings_and_cut_files_are_refused():
    Path("items.txt").write_text("7 1 2\n", "utf-16")
    assert "not UTF-8" in refusal("items.txt")
    for name in ["items.bin", "items.vec.gz"]:
        save(name, IDS, ROWS, binary=name.endswith("bin"))
        Path(name).write_bytes(Path(name).read_bytes()[:-9])
        assert "cut short" in refusal(name)
