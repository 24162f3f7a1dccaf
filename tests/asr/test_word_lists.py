"""Parsing of hotword lists and lexicons, in the layouts and encodings of common editors."""

import pytest

from speechseq import InputError
from speechseq.asr.word_lists import read_hotwords, read_lexicon


@pytest.fixture
def write_list(tmp_path):
    def write_file(text, encoding="utf-8"):
        (path := tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return path

    return write_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "Anna Löw\r\nBrixel\r\n",
        "Staff 2025,\nname,town\nAnna Löw,Graz\nBrixel,Oslo\n",
        "Staff, by town\n\nTown;Name\nGraz, Styria;Anna Löw\nOslo;Brixel\n",
        "Staff\n\nname\nAnna Löw\nBrixel\n",
        "id,Full name\n1,Anna Löw\n2,Brixel\n",
        'name,notes\nAnna Löw,"first line\nsecond line"\nBrixel,\n',
        "| name | town |\n|---|---|\n| Anna Löw | Graz |\n| Brixel | Oslo |\n",
        "name,count\nAnna Löw,2\nBrixel,3\nTotal,5\n",
        "Anna Löw :2.5\nBrixel:4\n",
        "1\tAnna Löw\n2\tBrixel\n",
        "- Anna Löw # the manager\n2. Brix\xadel\n",
    ],
)
def test_hotword_layouts_give_the_same_words(write_list, text, encoding):
    assert read_hotwords(write_list(text, encoding)) == ["Anna Löw", "Brixel"]


def test_table_without_word_column_is_rejected(write_list):
    with pytest.raises(InputError, match="line 1 is a header without a column named word"):
        read_hotwords(write_list("town,weight\nGraz,2\n"))


def test_numbers_and_column_names_can_be_hotwords(write_list):
    expected = ["Brixel 3.0", "John 3:16", "name", "C#", "747", "Re:Zero", "brand name"]
    assert read_hotwords(write_list("\n".join(expected))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no\nplan B\nplan a\nB C D", ["no", "plan", "B", "a", "C", "D"]),
        ("line 1\nline 2", ["line", "1", "2"]),
        ("yes 120\nno 80", ["yes", "no"]),
    ],
)
def test_lexicon_phrase_is_not_a_pronunciation(write_list, text, expected):
    assert read_lexicon(write_list(text)) == {word: [] for word in expected}


def test_lexicon_keeps_pronunciations_of_one_phone(write_list):
    expected = {"mm": [["M"]], "owe": [["OW"]], "a": [["AH"]]}
    assert read_lexicon(write_list("mm M\nowe ow\na AH0")) == expected


def test_lexicon_rejects_ambiguous_line(write_list):
    with pytest.raises(InputError, match="line 2 is ambiguous: 'ah'"):
        read_lexicon(write_list("yes\nsay ah"))


@pytest.mark.parametrize(
    "text", ["Brixel, Oslo\nGraz, long term\nAnna, Löw", "Brixel, brand name\nGraz, Oslo\nA, B"]
)
def test_entry_ending_in_column_name_is_not_a_header(write_list, text):
    assert read_hotwords(write_list(text)) == text.replace("\n", ", ").split(", ")


def test_titled_table_without_word_column_is_rejected(write_list):
    with pytest.raises(InputError, match="line 2 is a header without a column named word"):
        read_hotwords(write_list("Staff 2025,\nemployee,town\nAnna Löw,Graz\n"))


@pytest.mark.parametrize(
    "text",
    [
        "Acme Cloud\nZoë\n",
        "\ufeffword\r\n  Acme   Cloud \r\n\r\nZoë\r\nZoë",
        '# products\n"Acme Cloud", Zoë\n',
        "Our list\nweight,Term,Remarks\n2,Acme Cloud,new\n,Zoë,\n",
        "term;weight\nAcme Cloud;2,5\nZoë;;\n",
    ],
)
def test_hotwords_ignore_headers_comments_weights_and_duplicates(write_list, text):
    assert read_hotwords(write_list(text)) == ["Acme Cloud", "Zoë"]


def test_lexicon_accepts_entries_with_and_without_phones(write_list):
    path = write_list(";;; note\n<unk> SPN\nread  R IY1 D\nread(2)\t0.5\tr eh d\nNew York\n")
    expected = {"read": [["R", "IY", "D"], ["R", "EH", "D"]], "New": [], "York": []}
    assert read_lexicon(path) == expected


@pytest.mark.parametrize(
    ("read_file", "text", "cause"),
    [
        (read_hotwords, "\n\n", "has no hotwords"),
        (read_hotwords, "a" * 200, "line 1 has an entry of over"),
        (read_hotwords, "".join(f"w{i}\n" for i in range(6000)), "more than 5000"),
        (read_lexicon, "ship \u0283 \u026a p", "is not an ARPAbet phone"),
        (read_lexicon, "cat K AE TT", "'TT' is not an ARPAbet phone"),
        (read_lexicon, "cat\n猫", "no Latin letters"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_invalid_list_is_rejected_with_cause(write_list, read_file, text, cause):
    with pytest.raises(InputError, match=cause):
        read_file(write_list(text))
