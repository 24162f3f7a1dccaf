"""Timing of a reference text by aligning it to the words recognized in its recording.

Unlike forced alignment, this handles hours of audio, any language, and passages that occur only
in the text or only in the audio.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from math import ceil
from statistics import fmean
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from speechseq.core.transcript import Disagreement, ReferenceLine, Segment, Transcript, Word
from speechseq.text.alignment.diff import match_words
from speechseq.text.alignment.tokens import (
    HypothesisUnit,
    ReferenceToken,
    get_alignment_keys,
    split_hypothesis,
    tokenize_reference,
)
from speechseq.text.normalization import LONG_PAUSE_S, find_sentence_ranges

MAX_GAP_CHARACTERS = 400  # a longer gap is not aligned by character
MIN_DISAGREEMENT_DISTANCE = 3.5  # in character edits, weighted by the recognizer's confidence
MAX_ANNOTATION_S = 5.0  # the longest duration assigned to lines without words
MERGE_DISTANCE_WORDS = 2  # disagreements at most this many words apart are merged


class Gap(NamedTuple):
    """The indices of the unmatched reference and hypothesis units between two matches."""

    reference: range
    hypothesis: range


def align_text(reference: Sequence[str | ReferenceLine], recognized: Transcript) -> Transcript:
    """Return `recognized` with each line of `reference` as one or more timed segments.

    Substantial differences between the two texts are listed in `disagreements`.
    """
    reference_lines = [ReferenceLine(line) if isinstance(line, str) else line for line in reference]
    lines = [line.text for line in reference_lines]
    hypothesis = list(split_hypothesis(recognized))
    tokens = list(tokenize_reference(lines))
    texts = [lines[token.line_index][token.start : token.end] for token in tokens]
    is_english = 2 * sum(unit.segment.language == "en" for unit in hypothesis) >= len(hypothesis)
    units = [
        (index, key)
        for index, text in enumerate(texts)
        for key in get_alignment_keys(text, is_english)
    ]
    key_to_token, keys = [index for index, _ in units], [key for _, key in units]
    pairs = match_words(keys, [unit.key for unit in hypothesis])
    gaps = [
        Gap(range(i + 1, next_i), range(j + 1, next_j))
        for (i, j), (next_i, next_j) in pairwise([(-1, -1), *pairs, (len(keys), len(hypothesis))])
        if next_i - i + next_j - j > 2
    ]
    if not hypothesis:
        silence = Segment(0, 0, 0, "und", "", [])
        hypothesis = [HypothesisUnit("", 0, 0, Word("", 0, 0, 0), silence)]
    timed_units = {
        i: hypothesis[j]._replace(word=replace(hypothesis[j].word, confidence=1.0))
        for i, j in pairs
    }
    for gap in gaps:
        timed_units |= zip(gap.reference, _interpolate_gap(gap, keys, hypothesis), strict=True)
    words, source_segments = [], []
    for token_index, key_indices in groupby(range(len(keys)), key_to_token.__getitem__):
        parts = [timed_units[key_index] for key_index in key_indices]
        confidence = round(min(part.word.confidence for part in parts), 3)
        start, end = round(parts[0].start, 3), round(max(part.end for part in parts), 3)
        words.append(Word(texts[token_index], start, end, confidence))
        source_segments.append(parts[0].segment)

    disagreements = []
    for gap in _select_disagreements(gaps, keys, hypothesis):
        parts = [*(timed_units[i] for i in gap.reference), *(hypothesis[j] for j in gap.hypothesis)]
        disagreements.append(
            Disagreement(
                round(min(part.start for part in parts), 3),
                round(max(part.end for part in parts), 3),
                parts[-1].segment.channel,
                " ".join(
                    texts[index] for index in dict.fromkeys(key_to_token[i] for i in gap.reference)
                ),
                " ".join(
                    word.word for word in dict.fromkeys(hypothesis[j].word for j in gap.hypothesis)
                ),
            )
        )
    spoken_segments = list(_build_segments(lines, tokens, words, source_segments))
    segments = [
        replace(segment, speaker=reference_lines[index].speaker)
        for index, segment in _insert_annotations(lines, spoken_segments, recognized.duration)
    ]
    return replace(recognized, segments=segments, disagreements=disagreements)


def _interpolate_gap(
    gap: Gap, keys: list[str], hypothesis: list[HypothesisUnit]
) -> Iterator[HypothesisUnit]:
    """Yield a timed unit for each reference key in `gap`, by character-level alignment.

    Its confidence is its similarity to the hypothesis characters that it is aligned with.
    """
    units = [hypothesis[j] for j in gap.hypothesis]
    reference_text = "".join(keys[i] for i in gap.reference)
    hypothesis_text = "".join(unit.key for unit in units)
    key_offsets = np.cumsum([0, *(len(keys[i]) for i in gap.reference)])
    if not units:  # the reference words share the pause, if there is one
        before = hypothesis[max(0, gap.hypothesis.start - 1)]
        after = hypothesis[min(gap.hypothesis.start, len(hypothesis) - 1)]
        start = before.end if gap.hypothesis.start else after.start
        units = [HypothesisUnit("?", start, max(start, after.start), after.word, after.segment)]
    characters = [
        (unit, *span)
        for unit in units
        for span in pairwise(np.linspace(unit.start, unit.end, len(unit.key) + 1).tolist())
    ]
    knots = [(0, 0), (len(reference_text), len(characters))]
    if hypothesis_text and max(len(reference_text), len(hypothesis_text)) <= MAX_GAP_CHARACTERS:
        blocks = [
            block
            for block in Levenshtein.opcodes(reference_text, hypothesis_text).as_matching_blocks()
            if block.size > 1
        ]
        knots[1:1] = [
            (block.a + offset, block.b + offset) for block in blocks for offset in (0, block.size)
        ]
    positions = np.interp(key_offsets, list(dict(knots)), list(dict(knots).values()))

    def interpolate_time(position: float, character_index: int) -> float:
        _, start, end = characters[character_index]
        return float(start + (position - character_index) * (end - start))

    for i, (start_position, end_position) in zip(
        gap.reference, pairwise(positions.tolist()), strict=True
    ):
        first_character = min(int(start_position), len(characters) - 1)
        unit = characters[first_character][0]
        start = interpolate_time(start_position, first_character)
        end = interpolate_time(end_position, max(first_character, ceil(end_position) - 1))
        if not start <= end < unit.end + LONG_PAUSE_S:  # the characters lie in different turns
            end = unit.end
        similarity = Indel.normalized_similarity(
            keys[i], hypothesis_text[round(start_position) : round(end_position)]
        )
        yield HypothesisUnit(
            keys[i], start, end, replace(unit.word, confidence=similarity), unit.segment
        )


def _select_disagreements(
    gaps: list[Gap], keys: list[str], hypothesis: list[HypothesisUnit]
) -> list[Gap]:
    """Return the merged gaps that a spelling variant or low confidence does not explain."""
    selected: list[Gap] = []
    for gap in gaps:
        reference_text = "".join(keys[i] for i in gap.reference)
        hypothesis_text = "".join(hypothesis[j].key for j in gap.hypothesis)
        confidence = fmean([hypothesis[j].word.confidence for j in gap.hypothesis] or [1])
        distance = Levenshtein.distance(
            reference_text, hypothesis_text, score_cutoff=MAX_GAP_CHARACTERS
        )
        if distance * max(confidence, 0.3) ** 2 < MIN_DISAGREEMENT_DISTANCE:
            continue
        if selected and gap.reference.start - selected[-1].reference.stop <= MERGE_DISTANCE_WORDS:
            gap = Gap(*(range(a.start, b.stop) for a, b in zip(selected.pop(), gap, strict=True)))
        selected.append(gap)
    return selected


def _build_segments(
    lines: Sequence[str],
    tokens: list[ReferenceToken],
    words: list[Word],
    source_segments: list[Segment],
) -> Iterator[tuple[int, Segment]]:
    """Yield (line index, segment), splitting lines at channel changes, sentence ends and pauses.

    Annotations and speaker labels stay in the text of the segment that they precede or end.
    """
    turns = groupby(
        range(len(words)), lambda index: (tokens[index].line_index, source_segments[index].channel)
    )
    for (line_index, channel), turn in turns:
        word_indices = list(turn)
        turn_words = [words[index] for index in word_indices]
        for sentence_start, sentence_end in find_sentence_ranges(turn_words, LONG_PAUSE_S):
            first_word, last_word = word_indices[sentence_start], word_indices[sentence_end - 1]
            starts_line = first_word == 0 or tokens[first_word - 1].line_index != line_index
            ends_line = (
                last_word + 1 == len(tokens) or tokens[last_word + 1].line_index != line_index
            )
            text_start = 0 if starts_line else tokens[first_word - 1].end
            text_end = None if ends_line else tokens[last_word].end
            text = lines[line_index][text_start:text_end]
            segment_words = words[first_word : last_word + 1]
            end = max(word.end for word in segment_words)
            language = source_segments[first_word].language
            start = segment_words[0].start
            yield line_index, Segment(start, end, channel, language, text.strip(), segment_words)


def _insert_annotations(
    lines: Sequence[str], spoken_segments: list[tuple[int, Segment]], duration_s: float
) -> Iterator[tuple[int, Segment]]:
    """Insert a segment for each line without words, such as [Applause], in the matching pause."""
    first, last = (
        spoken_segments[i][1] if spoken_segments else Segment(0, 0, 0, "und", "", [])
        for i in (0, -1)
    )
    start_sentinel = -1, replace(first, end=max(0, first.start - MAX_ANNOTATION_S))
    end_sentinel = len(lines), replace(last, start=duration_s)
    bounded = [start_sentinel, *spoken_segments, end_sentinel]
    for (previous_index, previous), (index, segment) in pairwise(bounded):
        if annotation_indices := [i for i in range(previous_index + 1, index) if lines[i].strip()]:
            start = min(previous.end, segment.start)
            end = min(segment.start, start + MAX_ANNOTATION_S)
            edges = np.linspace(start, end, len(annotation_indices) + 1).round(3).tolist()
            for i, span in zip(annotation_indices, pairwise(edges), strict=True):
                yield i, Segment(*span, previous.channel, previous.language, lines[i], [])
        if index < len(lines):
            yield index, segment
