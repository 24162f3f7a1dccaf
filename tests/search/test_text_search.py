"""Text search: exact matches, keyword spotting, and the transcripts that it searches."""

import json
import os
import random
from contextlib import closing
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest

import speechseq
from speechseq.asr.ctc.keyword_spotting import (
    compute_path_costs,
    pack_posteriors,
    spot_keyword,
    unpack_posteriors,
)
from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.index.transcripts import StoredPosteriors, TranscriptStore, salvage_transcripts
from speechseq.pipeline.stages.recognize import RecognizeStage
from speechseq.search.text.exact_match import find_exact_matches
from speechseq.text.tokenization import expand_query
from speechseq.text.units import LETTERS
from tests.support.audio import LIGHTHOUSE_RECORDINGS
from tests.support.elan import EAF
from tests.support.segments import make_word_segments


def search_sources(index, phrase, **options):
    """Return the distinct (recording stem, `found_by`) of the hits."""
    return {(hit.path.stem, hit.found_by) for hit in index.search_text(phrase, **options)}


@pytest.fixture
def store(tmp_path):
    with closing((store := TranscriptStore(tmp_path / "words.sqlite")).database):
        yield store


@pytest.fixture
def index(workspace):
    Path("texts").mkdir()
    return speechseq.Index()


@pytest.mark.parametrize(
    ("text", "language", "phrase", "count"),
    [
        ("At 12, Mr. Lee left.", "en", "twelve mister LEE", 1),
        ("twelve men in nineteen eighty-four", "en", "12 men in 1984", 1),
        ("It's $5.", "en", "it\u2019s five dollars", 1),
        ("Son las 12.", "es", "las doce", 1),
        ("Son las doce.", "es", "las 12", 1),
        ("ba bá bà", "vi", "ba", 3),
        ("ba bá bà", "vi", "ba\u0301", 1),
        ("我们 去 北京大学。", "zh", "去北京", 1),
        ("ไม่ ไม้", "th", "ไม้", 1),
        ("कल काल", "hi", "कल", 1),
        ("كَتَبَ", "ar", "كتب", 1),
        ("cat or dog", "en", 'cat" OR "dog*', 1),
        ("lighthouse", "en", "light", 0),
        ("ŋa-1SG wa7a", "und", "1sg", 1),
        ("«12» l'eau", "fr", "douze l eau", 1),
        ("105 1500", "en", "one hundred and five", 1),
        ("105 1500", "en", "one thousand five hundred", 1),
        ("ọ̀rọ̀ oro", "yo", "ọrọ", 1),
        ("Iş\u0131k", "tr", "IŞIK", 1),
        ("John's can't", "en", "john", 1),
        ("John's can't", "en", "can", 0),
        ("ka k\u02bca", "und", "k\u02bca", 1),
        ("ma˥ ma˩", "und", "ma˩", 1),
        ("1234567", "am", "1234567", 1),
    ],
)
def test_exact_match_normalizes_spelling_and_numbers(store, text, language, phrase, count):
    store.put_transcript("a", "test", [make_word_segments(text, language)])
    assert len(find_exact_matches(store, expand_query(phrase, store.list_languages()))) == count


def test_matches_across_segments_and_chunks_equal_brute_force(store):
    rng = random.Random(0)
    terms = rng.choices("abc", k=1500)
    store.put_transcript("a", "test", [make_word_segments(" ".join(terms))])
    for start, length in [(0, 1), (250, 64), (255, 2), (1490, 10), (700, 5)]:
        phrase = terms[start : start + length]
        expected = [n for n in range(len(terms)) if terms[n : n + length] == phrase]
        assert sorted(m.start for m in find_exact_matches(store, [phrase])) == expected


@pytest.mark.parametrize("letters", [[1, 2], [1, 1], [2, 1, 2]])
def test_keyword_path_costs_equal_brute_force(letters):
    costs = np.random.default_rng(0).integers(0, 13, (3, 7), np.uint8)
    totals = compute_path_costs(costs, letters)
    for end in range(3, 7):
        assert totals[end] == min(
            costs[path, range(start, end + 1)].sum()
            for start in range(end + 1)
            for path in product(range(3), repeat=end + 1 - start)
            if path[0] and path[-1] and [n for n, _ in groupby(path) if n] == letters
        )


def test_keyword_spotting_matches_whole_words_within_one_chunk():
    def make_chunk(graphemes):
        posteriors = np.where(np.array([*graphemes])[:, None] == np.array([*LETTERS]), 0, -20.0)
        return unpack_posteriors(pack_posteriors(posteriors, np.arange(len(graphemes))))

    frames = np.concatenate([make_chunk("____ca__t scatter c"), make_chunk("at cut")])
    (detection,) = spot_keyword(frames["costs"].T, "cat", 11)
    assert (*frames["time"][[detection.first_frame, detection.last_frame]], detection.cost) == (
        4,
        8,
        0,
    )


def test_posteriors_survive_salvage_and_are_erased_with_transcript(store):
    assert not [*store.iterate_posterior_batches()]
    posteriors = [StoredPosteriors("a", 0, b"zentrivo")]
    store.put_transcript("a", "test", [make_word_segments("one")], posteriors=posteriors)
    salvage_transcripts(store.database.path, ["a"])
    with closing((reopened := TranscriptStore(store.database.path)).database):
        assert [*reopened.iterate_posterior_batches()] == [posteriors]
        reopened.erase_transcripts(["a"])
    assert b"zentrivo" not in store.database.path.read_bytes()


def test_misrecognized_word_is_found_acoustically(index, cli, monkeypatch):
    assert "6 transcribed" in cli("index", "corpus", "--transcribe", "--language", "en").stderr
    assert search_sources(index, "the lighthouse") >= {("storm", "text")}
    with monkeypatch.context() as patch:
        patch.setattr(
            RecognizeStage, "load_models", lambda *_: pytest.fail("recognition ran again")
        )
        cli("index", "corpus", "--transcribe", "--language", "en")
    acoustic_sources = search_sources(index, "light house", top=3, min_score=0.1)
    assert acoustic_sources == {(name, "sound") for name in LIGHTHOUSE_RECORDINGS}
    assert search_sources(index, "light house", min_score=0.1, within="letter.opus") == {
        ("letter", "sound")
    }
    assert not search_sources(index, "penguin")
    with closing((store := TranscriptStore(index.folder / "words.sqlite")).database):
        digest = index.store.catalog.get_entry(os.path.realpath("corpus/storm.opus")).digest
        (track,) = store.read_tracks(digest)
        misrecognized = [
            Word(w.word.replace("lighthouse", "lifehouse"), w.start, w.end, 0.4)
            for s in track
            for w in s.words
        ]
        store.put_transcript(digest, "test", [[Segment(0, 7, 0, "en", "", misrecognized)]])
    lines = cli("search", "--text", "Lighthouse", "-f", "json").stdout.splitlines()
    methods = {Path(hit["path"]).stem: hit["found_by"] for hit in map(json.loads, lines)}
    assert methods == dict.fromkeys(LIGHTHOUSE_RECORDINGS, "text") | {"storm": "sound"}
    assert "storm" not in cli("search", "--text", "lighthouse", "--text-only").stdout
    assert search_sources(index, "lighthouse", within="letter.opus") == {("letter", "text")}


def test_corrected_transcript_keeps_word_times_and_skips_recognition(index, monkeypatch):
    transcript = Transcript(
        Path("corpus/storm.opus"), 7, make_word_segments("the storm game early")
    )
    for name in ("json", "srt"):
        transcript.save(f"texts/storm.{name}")
    assert index.add("corpus/storm.opus", transcripts="texts").n_imported == 1
    assert index.add("corpus/storm.opus", transcripts="texts").n_imported == 0
    Path("texts/storm.txt").write_text("The storm came early.")
    os.utime("texts/storm.txt", (2e9, 2e9))
    monkeypatch.setattr(RecognizeStage, "load_models", lambda *_: pytest.fail("recognition ran"))
    index.add("corpus/storm.opus", transcripts="texts")
    index.add("corpus/storm.opus", transcribe=True)
    (hit,) = index.search_text("storm came", by_sound=False)
    assert (hit.start, hit.end, hit.score) == (1, 3, 1)
    assert not index.search_text("game")


def test_imported_subtitles_and_tiers_keep_their_timestamps(index, cli):
    Path("texts/storm.eaf").write_text(EAF, "utf-8")
    Path("texts/letter.SRT").write_text("1\n00:00:02,000 --> 00:00:04,000\n[channel 1] A bà\n")
    Path("texts/garden.txt").write_text("no times")
    stderr = cli("index", "corpus", "--transcripts", "texts", code=1).stderr
    assert "garden.txt: has no times" in stderr
    assert not index.info().failures
    hits = index.search_text("bà", by_sound=False)
    assert [(h.path.stem, h.channel, h.start, h.end) for h in hits] == [
        ("letter", 1, 2, 4),
        ("storm", 0, 3.8, 5.9),
    ]
    assert {name for name, _ in search_sources(index, "phare b")} == LIGHTHOUSE_RECORDINGS


def test_import_applies_reordered_added_and_deleted_words(index):
    def import_and_search(phrase):
        index.add("corpus/storm.opus", transcripts="texts")
        return [(hit.start, hit.end) for hit in index.search_text(phrase, by_sound=False)]

    words = [word for segment in make_word_segments("dog bit man") for word in segment.words]
    segments = [Segment(0, 3, 0, "en", "man bit dog", words), Segment(4, 5, 0, "en", "bare", [])]
    Transcript(Path(), 7, segments).save("texts/storm.json")
    assert len(import_and_search("man bit dog bare")) == 1
    cues = "NOTE mine\n\nfirst\n00:00.000 --> 00:03.000\ncat bit man\n\n"
    cues += "second\n00:06.000 --> 00:07.000\nadded\n"
    Path("texts/storm.vtt").write_text(f"WEBVTT\n\n{cues}")
    assert (import_and_search("cat"), import_and_search("added"), import_and_search("second")) == (
        [(0, 1)],
        [(6, 7)],
        [],
    )
    Path("texts/storm.vtt").write_text("WEBVTT\n")
    assert import_and_search("added") == []


def test_exported_hits_are_not_imported_as_transcripts(index, cli):
    Transcript(Path("storm.opus"), 7, make_word_segments("zentrivo")).save("corpus/storm.srt")
    words = [segment.words[0] for segment in make_word_segments("the dog")]
    segments = [Segment(0, 2, 0, "en", "the dog", words)]
    Transcript(Path("corpus/letter.opus"), 7, segments).save("corpus/letter.TextGrid")
    index.add("corpus", transcripts="corpus")
    for name in ("eaf", "textgrid"):
        cli("search", "queries/lighthouse.opus", "--top", "3", "-f", name, "-o", "corpus")
    assert index.add("corpus", transcripts="corpus").n_imported == 0
    assert search_sources(index, "zentrivo", by_sound=False) == {("storm", "text")}
    assert [(hit.start, hit.end) for hit in index.search_text("dog", by_sound=False)] == [(1, 2)]


def test_transcript_follows_move_and_is_erased_on_removal(index):
    for name, text in [("storm", "zentrivo"), ("garden", "quorlan")]:
        Transcript(Path(), 7, make_word_segments(text)).save(f"texts/{name}.json")
    index.add("corpus", transcripts="texts")
    index.add(Path("corpus").rename("moved"))
    assert index.search_text("zentrivo")[0].path.parent.name == "moved"
    index.remove("moved/storm.opus")
    stored = b"".join(path.read_bytes() for path in index.folder.rglob("*") if path.is_file())
    assert (b"entrivo" in stored, b"quorlan" in stored) == (False, True)


def test_corrupt_transcript_store_is_salvaged(index):
    Transcript(Path(), 7, make_word_segments("zentrivo")).save("texts/storm.json")
    index.add("corpus/storm.opus", transcripts="texts")
    with (index.folder / "words.sqlite").open("rb+") as file:
        file.seek(4096 * 5)
        file.write(bytes(4096))
    assert [path.name for path in index.check()] == ["words.sqlite"]
    index.add("corpus/storm.opus")
    assert search_sources(index, "zentrivo", by_sound=False) == {("storm", "text")}


def test_invalid_usage_is_reported(index, cli):
    assert "has no transcript" in cli("index", "corpus", "--transcripts", "queries", code=1).stderr
    cli("index", "queries", "-i", "bare")
    assert "--transcribe" in cli("search", "--text", "a", "-i", "bare", code=1).stderr
    for options in (["search"], ["search", "--text", "?"], ["index", "corpus", "--accurate"]):
        cli(*options, code=2)
