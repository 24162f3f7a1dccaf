import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from speechseq import Hit, InputError, Segment, Transcript
from speechseq.evaluation.search import compute_average_precision, compute_search_metrics
from speechseq.evaluation.transcription import compute_english_metrics
from speechseq.formats.datasets import Label, read_labels


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_matches_scikit_learn(seed):
    is_relevant = np.r_[np.random.default_rng(seed).random(30) < 0.3, True]
    files = [Path(str(n)) for n in range(len(is_relevant))]
    relevant = {file for file, is_match in zip(files, is_relevant, strict=True) if is_match}
    expected = average_precision_score(is_relevant, -np.arange(len(files)))
    assert compute_average_precision(
        [f for file in files for f in (file, files[0])], relevant
    ) == pytest.approx(expected)


def test_search_metrics_match_worked_example(tmp_path):
    texts = {"a": "The Cat, asleep.", "b": "a catalogue", "c": "one cat", "d": "我的猫睡了"}
    corpus = [Label(tmp_path / name, text) for name, text in texts.items()]
    queries = [Label(tmp_path / "q", word) for word in ("cat", "猫", "dog")]
    scored_files = [
        [("b", 0.7), ("elsewhere", 0.7), ("a", 0.6), ("a", 0.55)],
        [("d", 0.4)],
        [("c", 0.9)],
    ]
    hits = [
        [Hit(tmp_path / name, 0, 0, 1, score) for name, score in query_files]
        for query_files in scored_files
    ]
    metrics = compute_search_metrics(corpus, queries, hits, hours=2)
    assert metrics.mean_average_precision == pytest.approx((0.5 / 2 + 1) / 2)
    assert metrics.recall == pytest.approx(1 / 3)
    assert metrics.false_alarms_per_hour == pytest.approx(2 / 3 / 2)
    assert metrics.absent_query_count == 1


@pytest.mark.parametrize(
    ("text", "word"), [("ฉันดื่มน้ำที่บ้าน", "น้ำ"), ("我在𠮷野家", "𠮷"), ("𠮷𩸽", "𩸽")]
)
def test_substring_is_relevant_in_unspaced_scripts(tmp_path, text, word):
    corpus, hits = [Label(tmp_path / "a", text)], [[Hit(tmp_path / "a", 0, 0, 1, 0.9)]]
    assert compute_search_metrics(corpus, [Label(tmp_path / "q", word)], hits, hours=1).recall == 1


def test_word_errors_match_worked_example(tmp_path):
    labels = [
        Label(tmp_path / "a", "Mr. Gray has 12 colours."),
        Label(tmp_path / "lost", "all gone"),
    ]
    transcript = Transcript(
        tmp_path / "a", 1, [Segment(0, 1, 0, "en", "mister gray had twelve colors", [])]
    )
    metrics = compute_english_metrics(labels, [transcript])
    assert (metrics.substitutions, metrics.deletions, metrics.insertions) == (1, 2, 0)
    assert metrics.word_error_rate == pytest.approx(3 / 7)


@pytest.mark.parametrize(
    "table",
    [
        "path\ttext\na.wav\tyes, sir\n",
        '\ufeffPath,Text\r\n\r\na.wav,"yes, sir"\r\n,\r\n',
        'text,path\n"yes, sir" ,a.wav\n',
        "Interviews\n\nspeaker;TEXT;path\n1; yes, sir ;a.wav",
    ],
)
def test_read_labels_accepts_delimiter_and_header_variants(tmp_path, table):
    (tmp_path / "a.wav").touch()
    (tmp_path / "t.csv").write_bytes(table.encode())
    assert read_labels(tmp_path / "t.csv") == [Label(tmp_path / "a.wav", "yes, sir")]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"a.wav\tyes\n", "needs a header"),
        (b"path,text\n", "no rows"),
        (b"path,text\na.wav,yes, sir\n", "line 2 has more cells"),
        (b"path,text\nb.wav,yes\n", "line 2: there is no recording 'b.wav'"),
        (b"path,text\na.wav,yes\na.wav,no\n", "line 3 gives 'a.wav' a second text"),
        (b"path,text\na.wav,caf\x00\n", "not UTF-8"),
    ],
)
def test_read_labels_rejects_malformed_table(tmp_path, table, cause):
    (tmp_path / "a.wav").touch()
    (tmp_path / "t.csv").write_bytes(table)
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / "t.csv")


def test_evaluate_commands_score_demo_corpus(workspace, cli):
    search = json.loads(cli("evaluate", "search", "text.tsv", "queries.tsv", "-f", "json").stdout)
    assert (search["mean_average_precision"], search["n_queries"], search["n_absent"]) == (1, 3, 1)
    transcription = json.loads(cli("evaluate", "transcribe", "text.tsv", "-f", "json").stdout)
    assert transcription["n_recordings"] == 6
    assert transcription["word_error_rate"] < 0.06


def test_read_labels_selects_column_and_accepts_long_cells(tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "t.csv").write_text(f"path,text,word\na.wav,{'talk ' * 50_000},storm\n")
    assert read_labels(tmp_path / "t.csv", "word")[0].text == "storm"
    assert len(read_labels(tmp_path / "t.csv")[0].text.split()) == 50_000


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ('path,text\na.wav,"one\ntwo"\nb.wav,three\n', ["one\ntwo", "three"]),
        ('path\ttext\na.wav\t"one\nb.wav\ttwo"\n', ['"one', 'two"']),
        ('path|text\na.wav|"one\nb.wav|two"\n', ['"one', 'two"']),
    ],
)
def test_multiline_cell_is_read_and_stray_quote_keeps_rows(tmp_path, table, texts):
    for name, content in {"a.wav": "", "b.wav": "", "t.csv": table}.items():
        (tmp_path / name).write_text(content)
    assert [label.text for label in read_labels(tmp_path / "t.csv")] == texts
