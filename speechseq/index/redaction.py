"""Redaction of deleted text from the recognized transcript that times a user's corrections."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from speechseq.core.transcript import Segment, Word
from speechseq.text.tokenization import extract_terms

PLACEHOLDER = "q"  # a letter, because the aligner gives no time to a word without letters
MAX_REPLACED_WORDS = 3  # a user's word that spans more recognized words is a remark on a deletion

type WordId = tuple[int, int]  # the index of a recognized segment, and of a word in it


def redact_segments(
    recognized: Sequence[Segment], tracks: Sequence[Sequence[Segment]]
) -> list[Segment]:
    """Return `recognized` with only the text that `tracks` have at the same time.

    A corrected word is replaced by the user's. A deleted word is replaced by a placeholder with
    its length and times, so that a later correction of that text still gets word times.
    """
    replacements = _find_replacements(recognized, [s for track in tracks for s in track])
    redacted = []
    for segment_index, segment in enumerate(recognized):
        words = [
            new_word
            for word_index, word in enumerate(segment.words)
            for new_word in replacements.get(
                (segment_index, word_index), [replace(word, word=PLACEHOLDER * len(word.word))]
            )
        ]
        is_unchanged = words and [w.word for w in words] == [w.word for w in segment.words]
        text = segment.text if is_unchanged else " ".join(word.word for word in words)
        redacted.append(replace(segment, text=text, words=words))
    return redacted


def is_mostly_redacted(segments: Sequence[Segment]) -> bool:
    """Return whether more than half of the words are placeholders."""
    words = [word.word for segment in segments for word in segment.words]
    return 2 * sum(set(word) == {PLACEHOLDER} for word in words) > len(words)


def _find_replacements(
    recognized: Sequence[Segment], corrected: Sequence[Segment]
) -> dict[WordId, list[Word]]:
    """Map each recognized word that `corrected` accounts for to the words that replace it."""
    timeline = sorted(
        ((word.start + word.end) / 2, segment_index, word_index)
        for segment_index, segment in enumerate(recognized)
        for word_index, word in enumerate(segment.words)
    )
    midpoints = [midpoint for midpoint, _, _ in timeline]

    def find_word_ids(start_s: float, end_s: float) -> list[WordId]:
        rows = timeline[bisect_left(midpoints, start_s) : bisect_right(midpoints, end_s)]
        return [row[1:] for row in rows]

    replacements = defaultdict[WordId, list[Word]](list)
    for segment in corrected:
        for word in segment.words:
            word_ids = [
                word_id
                for word_id in find_word_ids(word.start, word.end)
                if recognized[word_id[0]].channel == segment.channel
            ]
            if 0 < len(word_ids) <= MAX_REPLACED_WORDS:
                replacements[word_ids[0]].append(word)
                for word_id in word_ids[1:]:
                    replacements.setdefault(word_id, [])
    for segment in (segment for segment in corrected if not segment.words):
        terms = set(extract_terms(segment.text, ""))
        for word_id in find_word_ids(segment.start, segment.end):
            word = recognized[word_id[0]].words[word_id[1]]
            if terms.issuperset(extract_terms(word.word, "")):
                replacements.setdefault(word_id, [word])
    return replacements
