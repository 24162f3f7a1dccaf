"""Test the tagger's tokenization, segmentation, and input and output formats, without a network."""

import csv
import io
import json
from pathlib import Path
from random import Random

import pytest

from speechseq.asr.options import RecognitionOptions
from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.errors import InputError
from speechseq.pipeline.hotwords import expand_hotword_templates
from speechseq.tagging.crf import SlotSpan
from speechseq.tagging.features import Gazetteer
from speechseq.tagging.formats import writers
from speechseq.tagging.formats.readers import read_documents
from speechseq.tagging.formats.templates import read_templates
from speechseq.tagging.results import Slot, TaggedDocument, Turn
from speechseq.tagging.tokenization import MAX_TOKENS, to_spoken_words, tokenize_text
from speechseq.tagging.turns import Document, TokenizedTurn, split_turn
from speechseq.tagging.value_normalization import ValueNormalizer
from speechseq.training.tagger.dataset import load_dataset
from speechseq.training.tagger.sources import read_training_file

TEMPLATE_DIRECTORY = Path(__file__).parents[2] / "pipelines/fields"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="data.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_text


def render_csv(results, slot_names):
    rows = b"".join(writers.render_result(result, "csv", slot_names) for result in results)
    return (writers.render_header("csv", slot_names) + rows).decode("utf-8-sig")


def format_example(example):
    parts = (f"<{s} {' '.join(w)}>" if s else " ".join(w) for w, s in example.phrases)
    return f"{example.label}: {' '.join(parts)}"


def sample_sentences(grammar):
    rng = Random(0)
    return {
        format_example(grammar.sample_sentence(t, rng))
        for t in grammar.templates
        for _ in range(200)
    }


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("A 12-oz. Latte, please!", "a twelve ounce latte please"),
        ("November 2nd at 9:30 p.m.", "november second at nine thirty PM"),
        ("I\u2019d like 007", "i d like zero zero seven"),
        ("48213", "4 8 2 1 3"),
        ("0042", "oh oh four two"),
        ("0402", "O, four, o, two"),
        ("9:05", "nine oh five"),
        ("Café & bar", "cafe and bar"),
    ],
)
def test_equivalent_spellings_give_same_tokens(text, equivalent):
    assert to_spoken_words(text) == to_spoken_words(equivalent)


@pytest.mark.parametrize(
    "text",
    [
        "[order]\n(a|one) {drink} [now]\ndrink: tea, iced coffee\n",
        "\ufeff#\r\nDrink = Tea; Iced Coffee\r\n\r\nlabel: order\r\n- (A|1) {drink}, [now]!\r\n",
        "{drink}:\n  - tea\n  - iced coffee\n[order]\na {drink} [now]\none {drink} [now]",
        "[order]\n(a|one) {drink:thing} [now]\nthing: [tea, {cold} coffee]\ncold: iced",
        "values: menu.json\n[order]\n(a|one) {drink} [now]",
    ],
)
def test_template_syntax_variants_give_same_sentences(write_file, text):
    write_file('{"Drink": ["tea", "iced coffee"], "unused": ["x"]}', "menu.json")
    assert sample_sentences(read_training_file(write_file(text), None)) == {
        f"order: {article} <drink {drink}>{end}"
        for article in ("a", "one")
        for drink in ("tea", "iced coffee")
        for end in ("", " now")
    }


def test_lists_give_hotwords_and_values_file_overrides_list(write_file):
    path = write_file(
        "pay {account} by {means} on {date}\nmeans: Kwikpay, [gift] card\naccount: 00123"
    )
    assert expand_hotword_templates(RecognitionOptions(hotwords=path)).hotwords == [
        "Kwikpay",
        "card",
        "gift card",
    ]
    assert read_templates(path, write_file("means: cash", "more.txt")).expand_slot_values()[
        "means"
    ] == ["cash"]


@pytest.mark.parametrize(
    "text",
    [
        "# label = go\nto\tO\nNew\tB-city\nYork\tI-city\n\n",
        "-DOCSTART- O\n\n# intent: go\r\nto TO O\r\nNew NNP I-city\r\nYork NNP I-city\r\n! . O",
        "word,tag\n# label = go\nto,O\nNew,B-city\nYork,E-city\n,\n",
    ],
)
def test_conll_dialects_give_same_sentence(write_file, text):
    assert list(map(format_example, read_training_file(write_file(text), None))) == [
        "go: to <city new york>"
    ]


@pytest.mark.parametrize(
    "text",
    [
        'text,label\n"Good, ""really""",up\nbad,down\nfine,up\n',
        'My reviews\n\nID;Sentiment;Text\n1;up;"good\nreally"\n;;\n2; down ;bad\n3;UP;fine\n',
        'text\tlabel\n"good really\tup\nbad"\tdown\nfine\tup\n',
    ],
)
def test_table_dialects_give_same_sentences(write_file, text):
    actual = list(map(format_example, read_training_file(write_file(text), None)))
    assert actual == ["up: good really", "down: bad", "up: fine"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is neither CoNLL"),
        ("a {drink}", "line 1: {drink} has no values"),
        ("a {drink}\ndrinks: tea", "line 2 is a list that no template uses as {drinks}"),
        ("a {drink} (now\ndrink: tea", r"line 1 has no closing \)"),
        ("a {drink}}\ndrink: tea", "line 1 has an unmatched }"),
        ("a {x}\nx: {y}\ny: big {x}", "references itself"),
        ("a {x}\nx: " + "{y} " * 9 + "\ny: " + "{date} " * 9, "nested lists"),
        ("a {x}" + "(" * 50, "more than 10 deep"),
        ("a O\nb O\nc B-x\nd\n", "line 4 is not a word and a tag"),
        ("Boston\tBorigin\nto\tO\nRome\tO", "line 1 is not a word and a tag"),
        ("Boston Bcity\n\nto O\nRome B-city", "line 1 is not a word and a tag"),
        ("to O\nNew York B-city\nnow O", "line 2 has 3 columns, not 2"),
        ("label,text\nO,go to\nB-city,New York", "has tags for labels"),
        ("note: my card is lost\nopen {p}\np: x", "line 1 is a list that no template uses"),
        ("pay {p}\np: 1,500", "line 2 has 1,500: quote it"),
        ("text,label\ngood,up\nbad,\n", "line 3 has a text but no label"),
        ("text,label\ngood, really,up\n", "line 2 has more cells"),
        ('text,label\n"good, really,up\nbad,down\n', "line 2 has a stray quotation mark"),
        ("text,label\ngood,up\nfine,up\n", "nothing to learn"),
    ],
)
def test_invalid_training_data_error_names_cause(write_file, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_file(text), None, None, None, 0)


@pytest.mark.parametrize("name", ["orders", "travel"])
def test_example_templates_fill_every_slot(name):
    grammar = read_templates(TEMPLATE_DIRECTORY / f"{name}.txt")
    text = " ".join(sample_sentences(grammar))
    assert len(grammar.expand_slot_values()) == 6
    assert all(f"<{slot} " in text for slot in grammar.expand_slot_values())


def test_small_talk_excludes_sentences_similar_to_templates(write_file):
    dataset = load_dataset(write_file("my name is {name}\nname: Ada, Bo"), None, None, None, 0)
    small_talk = [" ".join(e.words) for e in dataset.training if not e.label]
    assert "goodbye" in " ".join(small_talk)
    assert "my name is sam" not in small_talk


def test_gazetteer_excludes_values_unique_to_training_sentence():
    gazetteer, words = Gazetteer([{"new york": 1, "york": 2}]), ["to", "new", "york"]
    assert gazetteer.compute_features(words).tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]]
    assert gazetteer.compute_features(words, [SlotSpan(0, 1, 3)]).tolist() == [
        [0] * 4,
        [0] * 4,
        [0, 0, 0, 1],
    ]


@pytest.mark.parametrize(
    ("hypothesis", "confidence", "expected"),
    [
        ("12 oz.", None, "twelve ounce"),
        ("Soymilk", None, "soy milk"),
        ("dark rose", 0.4, "dark roast"),
        ("dark roost", 0.85, None),
        ("dark roasts", 1, None),
        ("dark roost", None, None),  # plain text
        ("Austria", 0.8, None),
        ("a little bit of oat milk", 0.4, None),
        ("sixty ounce", 0.4, None),
    ],
)
def test_approximate_match_requires_low_confidence_and_high_similarity(
    hypothesis, confidence, expected
):
    words = to_spoken_words(hypothesis)
    values = "twelve ounce,sixteen ounce,soy milk,a little bit of soy milk,dark roast,Australia"
    assert (
        ValueNormalizer(values.split(",")).normalize_value(
            words, [confidence] * len(words) if confidence else []
        )
        == expected
    )


@pytest.mark.parametrize(("confidence", "expected"), [(0.4, "double shot"), (0.85, "double shop")])
def test_low_confidence_phrase_is_corrected_before_tagging(confidence, expected):
    text = "a double shop with some milk"
    turn = TokenizedTurn(
        text, tokenize_text(text), 0, [Word("", n, n + 1, confidence) for n in range(6)]
    )
    corrected = ValueNormalizer(["double shot", "milk", "some milk", "soy milk"]).correct_tokens(
        turn
    )
    assert " ".join(token.key for token in corrected.tokens) == f"a {expected} with some milk"
    assert (corrected.text, corrected.words) == (text, turn.words)


def test_turns_split_at_channels_pauses_and_sentences():
    lines = [
        (0, 0, "Good morning to you. I want to fly to"),
        (2, 1, "Uh huh."),
        (3, 0, "Taipei. On Monday or so."),
        (5, 1, "Which day was that?"),
        (6, 0, "Monday."),
        (20, 0, "Thanks."),
    ]
    segments = [
        Segment(start, start + 1, channel, "en", text, []) for start, channel, text in lines
    ]
    turns = Document.from_transcript(Transcript(Path(), 30, segments)).turns
    assert [
        (part.channel, part.text) for turn in turns for part in split_turn(turn, by_sentence=True)
    ] == [
        (0, "Good morning to you."),
        (0, "I want to fly to Taipei. On Monday or so."),
        (1, "Uh huh."),
        (1, "Which day was that?"),
        (0, "Monday."),
        (0, "Thanks."),
    ]


@pytest.mark.parametrize("by_sentence", [False, True])
@pytest.mark.parametrize("text", ["word 1984 " * 300, "One two three. " * 300, "No. " * 500])
def test_long_text_is_split_without_loss(text, by_sentence):
    parts = list(split_turn(Document.from_text(Path(), 1, text).turns[0], by_sentence=by_sentence))
    assert " ".join(part.text for part in parts) == text.strip()
    assert all(0 < len(part.tokens) <= MAX_TOKENS for part in parts)
    assert all(to_spoken_words(part.text) == tuple(t.key for t in part.tokens) for part in parts)


def test_csv_escapes_formulas_and_leading_zeros():
    values = [("code", "007"), ("start", "=1+1"), ("city", "Rome"), ("city", "Oslo")]
    slots = [Slot(name, text, text, 1, n, n + 1, 0.9, 0) for n, (name, text) in enumerate(values)]
    result = TaggedDocument(Path("=a.wav"), None, [Turn("@x;=y", 1, 0, 4, "+go", 0.8, slots, [])])
    names = ["code", "start", "city"]
    (row,) = csv.DictReader(io.StringIO(render_csv([result], names)))
    expected = {
        "code": "'007",
        "start_value": "'=1+1",
        "city": "Rome | Oslo",
        "city_start": "2 | 3",
    }
    assert row.items() >= (expected | {"label": "'+go", "text": "'@x;'=y", "start": "0"}).items()
    assert row["path"].startswith(".")


@pytest.mark.parametrize("text", ["March 3", "3 Mar", "May 5, 2024", "9:30", "3.4.24"])
def test_csv_escapes_dates_and_reports_corrections(text):
    slots = [
        Slot("day", text, text, *[None] * 3, 1, 0),
        Slot("to", "Jon", "Joan", 0, 0, 1, 1, 0, True),
    ]
    result = TaggedDocument(Path("a"), 1, [Turn("", 0, 0, 1, "go", 1, slots, [])])
    (row,) = csv.DictReader(io.StringIO(render_csv([result], ["day", "to"])))
    assert (row["day"], row["day_corrected_from"]) == (f"'{text}", "")
    assert (row["to"], row["to_corrected_from"]) == ("Jon", "Joan")


@pytest.mark.parametrize("text", ["Oh, two tickets", "Oh, one two three", "two one o'clock"])
def test_oh_outside_digit_sequence_is_not_zero(text):
    assert "zero" not in to_spoken_words(text)


def test_correction_uses_confidence_of_differing_words_only():
    normalize_value = ValueNormalizer(["John Smith"]).normalize_value
    assert normalize_value(["joan", "smith"], [0.99, 0.2]) is None
    assert normalize_value(["joan", "smith"], [0.2, 0.99]) == "John Smith"


@pytest.mark.parametrize(
    ("text", "value"),
    [("Smart Cash 360", "SmartCash 360"), ("easy pay plus", "EasyPay+"), ("Newyork", "New York")],
)
def test_tokens_are_respaced_to_match_listed_value(text, value):
    tokens = (
        ValueNormalizer([value]).correct_tokens(TokenizedTurn(text, tokenize_text(text))).tokens
    )
    assert tuple(token.key for token in tokens) == to_spoken_words(value)
    assert (tokens[0].start, tokens[-1].end) == (0, len(text))


@pytest.mark.parametrize(
    "parts",
    [
        ["i lost my card.", "send it to me."],
        ["I lost my card.", "In addition, send it here.", "Of course that is fine."],
        ["I lost my card.", "On Monday I fly home."],
        ["I want a latte. With milk if you have it."],
        ["Bring pens, ink etc. and some paper too."],
    ],
)
def test_split_turn_detects_sentence_boundaries(parts):
    (turn,) = Document.from_text(Path(), 1, " ".join(parts)).turns
    assert [part.text for part in split_turn(turn, by_sentence=True)] == parts


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("p: email, text, phone", ["email", "text", "phone"]),
        ("p:\n  review, topic, other", ["review", "topic", "other"]),
        ("p: 100,200,300", ["100", "200", "300"]),
        ("p: 500, 1,000", ["500", "1,000"]),
        ("p: 401(k), Saver (Plus), Plan # 2 # a note", ["401(k)", "Saver (Plus)", "Plan # 2"]),
        ('p: "Toys [R] Us", "A|B; C, D", "E # F"', ["Toys [R] Us", "A|B; C, D", "E # F"]),
        ("p:\n  x\n  y\nclose it", ["x", "y"]),
        ("p:\n- x\n- y\nclose it", ["x", "y"]),
        ("p: x,\ny\nclose it", ["x", "y"]),
        ("  p: x, y\n  close it", ["x", "y"]),
    ],
)
def test_list_syntax_variants_preserve_values(write_file, text, values):
    grammar = read_training_file(write_file(f"[a]\nopen {{p}}\n{text}"), None)
    assert grammar.expand_slot_values() == {"p": values}
    assert ("a: close it" in sample_sentences(grammar)) == text.endswith("close it")


@pytest.mark.parametrize(
    "text",
    [
        "1\tleave\tO\n2\tOslo\tB-city\n\n1\tto\tO\n2\tRome\tB-city",
        "1 leave O\n2 Oslo B-city\n1 to O\n2 Rome B-city",
        "1,leave,O\n1,Oslo,B-city\n2,to,O\n2,Rome,B-city",
        "sentence\tword\ttag\n1\tleave\tO\n1\tOslo\tB-city\n2\tto\tO\n2\tRome\tB-city",
        "Sentence #,Word,Tag\nSentence: 1,leave,O\n,Oslo,B-city\nSentence: 2,to,O\n,Rome,B-city",
        "leave,VB,O\nOslo,NNP,B-city\n,,\nto,TO,O\nRome,NNP,b-CITY",
        "text\tlabel\nleave\tO\nOslo\tB-city\n\nto\tO\nRome\tB-city",
        "My trips\n\n# path = an e-mail.txt\nleave O\nOslo B-city\n\nto O\nRome B-city",
    ],
)
def test_conll_column_layout_is_detected(write_file, text):
    actual = list(map(format_example, read_training_file(write_file(text), None)))
    assert actual == ["None: leave <city oslo>", "None: to <city rome>"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("word,tag\nto,O\nNew York,B-city", ["None: to <city new york>"]),
        (
            "New\tB-city\nYork\tI-City\n\nRome\tB-city",
            ["None: <city new york>", "None: <city rome>"],
        ),
        ("# label = None\nhi\tO", [": hi"]),
        ("text,label\nhi,none\nho,b", [": hi", "b: ho"]),
        ('"id, full",text,label\n1,hi there,a', ["a: hi there"]),
        ("text,label\nwrite to me,e-mail", ["e-mail: write to me"]),
    ],
)
def test_ambiguous_labels_and_columns_are_resolved(write_file, text, expected):
    assert list(map(format_example, read_training_file(write_file(text), None))) == expected


def test_template_labels_ignore_case(write_file):
    grammar = read_templates(write_file("[Order]\npay {x}\n[order]\nsend {x}\nx: a"))
    assert [template.label for template in grammar.templates] == ["Order", "Order"]


def test_validation_set_requires_known_label(write_file):
    with pytest.raises(InputError, match="has none of the labels"):
        load_dataset(
            write_file("text,label\na,up\nb,down"),
            None,
            write_file("text,label\na,x", "v"),
            None,
            0,
        )


def test_transcript_table_keeps_source_and_invalid_json_names_cause(write_file, tmp_path):
    call = Transcript(Path("c.wav"), 9, [Segment(1, 3, 1, "en", "Hi.", [Word("Hi.", 1, 3, 0.9)])])
    call.save(tmp_path / "call.csv")
    ((path, line, (turn,)),) = read_documents(tmp_path / "call.csv")
    assert (path, line, turn.channel, turn.words[0].end) == (Path("c.wav"), None, 1, 3)
    text = json.dumps(call.to_dict())
    for old, new, message in [
        ('"language"', '"x"', "lacks the field 'language'"),
        ("0.9", "95", "confidence 95.0, which is not from 0 to 1"),
        ("0.9", "NaN", "confidence nan"),
        ('"end": 3', '"end": NaN', "is not a number"),
    ]:
        with pytest.raises(InputError, match=message):
            list(read_documents(write_file(text.replace(old, new), "bad.json")))


def test_transcript_table_saved_by_spreadsheet_is_read(write_file):
    text = "path;start;end;speaker;text\na  b.wav;5E-01;1,5;Bo;Hi\na  b.wav;1:02.5;63;bo;Bye\n"
    ((path, _, turns),) = read_documents(write_file(text, "call.csv"))
    assert path == Path("a  b.wav")
    assert [(turn.channel, turn.words[0].start) for turn in turns] == [(0, 0.5), (0, 62.5)]


def test_table_speakers_are_not_channels(write_file):
    rows = ["a.wav,0,1,Ana,Hi", "a.wav,1,2,Bo,Yes", "a.wav,2,3,channel 1: Cy,Bye"]
    (document,) = read_documents(
        write_file("\n".join(["path,start,end,speaker,text", *rows]), "a.csv")
    )
    parts = [part for turn in document.turns for part in split_turn(turn, by_sentence=True)]
    assert [(part.channel, part.speaker) for part in parts] == [(0, "Ana"), (0, "Bo"), (1, "Cy")]


def test_speaker_is_written_to_json_and_conll(write_file):
    result = TaggedDocument(Path("a.wav"), None, [Turn("Hi", 1, 0, 1, "greet", 0.5, [], [], "Ana")])
    assert TaggedDocument.from_dict(json.loads(writers.render_result(result, "json", []))) == result
    conll = writers.render_result(result, "conll", []).decode()
    assert "# speaker = Ana\n" in conll
    (document,) = read_documents(write_file(conll, "a.conll"))
    assert document.turns[0].text == "Hi"


def test_csv_ends_with_speaker_column_separate_from_speaker_slot():
    slot = Slot("speaker", "Bose", "Bose", 0, 0, 1, 0.9, 0)
    turns = [
        Turn("Bose", 0, 0, 1, "order", 0.5, [slot], [], "=Ana"),
        Turn("Yes", 1, 1, 2, None, 0.5, [], []),
    ]
    results = [TaggedDocument(Path("a.wav"), None, turns), TaggedDocument(Path("b.wav"), None, [])]
    reader = csv.DictReader(io.StringIO(render_csv(results, ["speaker"])))
    assert reader.fieldnames[-1] == "speaker"
    cells = [(row["speaker_value"], row["speaker"]) for row in reader]
    assert cells == [("Bose", "'=Ana"), ("", ""), ("", "")]


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("times", [(None, None), (0, 1)])
def test_tag_csv_is_read_back_as_one_document_per_row(write_file, delimiter, times):
    turns = [Turn(text, 0, *times, "greet", 0.5, [], [], "Ana") for text in ("Hi", "Bye")]
    table = render_csv([TaggedDocument(Path("a.wav"), None, turns)], []).replace(",", delimiter)
    documents = read_documents(write_file(table, "tags.csv"))
    assert [(d.line, d.turns[0].text) for d in documents] == [(2, "Hi"), (3, "Bye")]
