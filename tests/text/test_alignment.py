"""Alignment of reference text to recognized words."""

import json
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest

import speechseq
from speechseq import Segment, Transcript, Word
from speechseq.text.alignment.aligner import align_text
from speechseq.text.alignment.diff import find_increasing_subsequence, match_words
from tests.support.audio import list_words
from tests.support.segments import make_timed_segment


def make_transcript(*segments):
    return Transcript(Path("a.wav"), 100, list(segments))


@pytest.mark.parametrize("seed", range(8))
def test_longest_increasing_subsequence_equals_brute_force(seed):
    values = np.random.default_rng(seed).integers(8, size=9).tolist()
    subsequence = [values[index] for index in find_increasing_subsequence(values)]
    assert subsequence == sorted(set(subsequence))
    assert not any(
        list(candidate) == sorted(set(candidate))
        for candidate in combinations(values, len(subsequence) + 1)
    )


def test_long_texts_match_despite_errors_and_deleted_chapters():
    rng = np.random.default_rng(0)
    spoken = [f"w{n}" for n in rng.zipf(1.2, 40_000) % 5000]
    hypothesis = [word if rng.random() > 0.1 else "wrong" for word in spoken]
    kept_indices = [*range(3000, 20_000), *range(24_000, 40_000)]
    pairs = match_words([spoken[n] for n in kept_indices] + spoken[:2000], hypothesis)
    assert sum(i < len(kept_indices) and kept_indices[i] == j for i, j in pairs) > 0.895 * len(
        kept_indices
    )
    assert sum(i >= len(kept_indices) or kept_indices[i] != j for i, j in pairs) < 10


def test_spelling_variants_and_annotations_are_not_disagreements():
    hypothesis = make_timed_segment(
        "In 1984 Katherine sold twenty-five ice creams.", 1, word_duration_s=0.5
    )
    lines = ["Dr. Lee: In nineteen eighty-four [coughs] Catherine sold 25 icecreams. [laughs]"]
    aligned = align_text(lines, make_transcript(hypothesis))
    assert [s.text for s in aligned.segments] == lines
    assert not aligned.disagreements
    spans = {word.word: (word.start, word.end) for word in list_words(aligned)}
    assert (spans["nineteen"][0], spans["eighty-four"][1]) == (1.5, 2)
    assert (spans["Catherine"], spans["25"], spans["icecreams."]) == (
        (2, 2.5),
        (3, 3.5),
        (3.5, 4.5),
    )


def test_deletions_insertions_and_substitutions_are_reported_with_times():
    hypothesis = make_transcript(
        make_timed_segment("we met at the station on Monday and walked home", 0),
        make_timed_segment("that is off the record of course", 5, channel=1),
        make_timed_segment("then it began to rain very hard", 10),
        make_timed_segment("so we stayed inside all day", 15),
    )
    lines = [
        "We met at the station on Thursday and walked home.",
        "Then it began to rain very hard. Nobody had brought an umbrella.",
        "So we stayed inside all day.",
    ]
    aligned = align_text(lines, hypothesis)
    assert [(d.start, d.end, d.channel, d.written, d.heard) for d in aligned.disagreements] == [
        (1.8, 2.1, 0, "Thursday", "Monday"),
        (5, 7.1, 1, "", "that is off the record of course"),
        (12.1, 15, 0, "Nobody had brought an umbrella.", ""),
    ]
    assert [(s.start, s.end) for s in aligned.segments] == [
        (0, 3),
        (10, 12.1),
        (12.1, 15),
        (15, 16.8),
    ]


def test_unspaced_script_is_timed_by_character():
    words = [Word("我们", 1, 2, 1), Word("明天", 2, 3, 1), Word("去。", 3, 4, 1)]
    aligned = align_text(
        ["我们明天走。"], make_transcript(Segment(1, 4, 0, "zh", "我们明天去。", words))
    )
    assert [(w.word, w.start) for w in list_words(aligned)][2:] == [
        ("明", 2),
        ("天", 2.5),
        ("走。", 3),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_alignment_preserves_reference_words_and_order(seed):
    rng = np.random.default_rng(seed)
    choices = ["a", "the", "cat", "catalogue", "12", "dog.", "über", "$5"]
    text, recognized_text = (" ".join(rng.choice(choices, rng.integers(1, 30))) for _ in range(2))
    hypothesis = (
        make_transcript(make_timed_segment(recognized_text, 2)) if seed > 0 else make_transcript()
    )
    words = list_words(align_text([text], hypothesis))
    assert [word.word for word in words] == text.split()
    assert all(
        previous.start <= previous.end <= following.start + 0.002
        for previous, following in pairwise(words)
    )


def test_align_times_text_and_subtitles_without_overwriting_input(workspace, cli):
    text = "The storm came early in the morning.\n"
    text += "We could not see the aeroplane until the rain had stopped.\n"
    (workspace / "storm.txt").write_text(text)
    result = cli("align", "corpus/storm.opus", "storm.txt")
    assert 'written "aeroplane", heard "lighthouse"' in result.stderr
    aligned = json.loads(result.stdout)
    assert [s["text"] for s in aligned["segments"]] == text.splitlines()
    recognized = speechseq.transcribe("corpus/storm.opus")
    assert [s["start"] for s in aligned["segments"]] == [s.start for s in recognized.segments]
    recognized.save("right.vtt")
    assert not speechseq.align("corpus/storm.opus", "right.vtt").disagreements
    (workspace / "storm.txt").write_text(f"{text}\n\n")
    cli("align", "corpus/storm.opus", "storm.txt", "-o", ".", "-f", "txt", code=1)
    assert (workspace / "storm.txt").read_text() == f"{text}\n\n"
