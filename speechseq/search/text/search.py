"""Text search: exact matches, then misrecognized occurrences by keyword spotting and by example."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from itertools import islice

from speechseq.core.arrays import FloatArray
from speechseq.core.hits import Hit, merge_hits
from speechseq.core.suppression import suppress_overlaps
from speechseq.core.timing import Span
from speechseq.embedding.model import SearchModel
from speechseq.index.scope import SearchScope
from speechseq.index.transcript_keys import get_digest
from speechseq.index.transcripts import TimedTerm, TranscriptStore
from speechseq.limits import MAX_QUERY_SPEECH_S
from speechseq.search.acoustic.query import (
    MIN_QUERY_FRAMES,
    Query,
    average_queries,
    build_query_from_frames,
)
from speechseq.search.acoustic.search import find_hits
from speechseq.search.text.exact_match import ExactMatch, find_exact_matches
from speechseq.search.text.keyword_spotting import SpottedKeyword, spot_phrase
from speechseq.search.text.scoring import (
    EXAMPLE_WEIGHTS,
    KEYWORD_WEIGHTS,
    extract_example_features,
    extract_keyword_features,
    predict_probability,
    score_exact_match,
)

EXAMPLE_COUNT = 3
MIN_EXAMPLE_SCORE = 0.3
MAX_SPOTTED_KEYWORDS = 2000


@dataclass(frozen=True)
class PhraseSearch:
    """The search for one phrase, given as `forms`: the term sequences that it expands to."""

    transcripts: TranscriptStore
    scope: SearchScope
    forms: Sequence[Sequence[str]]

    def find_exact_hits(self) -> tuple[list[ExactMatch], list[Hit]]:
        """Return all exact matches, and the hits of those in scope, by descending confidence."""
        matches = find_exact_matches(self.transcripts, self.forms)
        matches.sort(key=lambda match: -match.confidence)
        hits = [
            Hit(path, m.channel, m.start, m.end, score_exact_match(m.confidence), "text")
            for m in matches
            for path in self.scope.find_transcript_files(self.transcripts, m.key)
        ]
        return matches, hits

    def find_acoustic_hits(
        self, matches: Sequence[ExactMatch], exact_hits: Sequence[Hit], model: SearchModel
    ) -> list[Hit]:
        """Return the hits that `find_exact_hits` missed, each with the better of its two scores."""
        keyword_hits = [
            replace(hit, score=predict_probability(features, KEYWORD_WEIGHTS))
            for hit, features in self.iter_keyword_hits(exact_hits)
        ]
        example_hits = []
        for hit, features in self.iter_example_hits(matches, exact_hits, model):
            if features is not None:
                hit = replace(hit, score=predict_probability(features, EXAMPLE_WEIGHTS))
            example_hits.append(hit)
        return merge_hits([keyword_hits, example_hits])

    def iter_keyword_hits(self, exact_hits: Sequence[Hit]) -> Iterator[tuple[Hit, FloatArray]]:
        """Yield each new hit of keyword spotting, unscored, with its calibration features."""
        keywords = spot_phrase(self.transcripts, self.scope, self.forms)
        max_count = len(exact_hits) + MAX_SPOTTED_KEYWORDS
        keywords_by_hit: dict[Hit, SpottedKeyword] = {}
        for keyword in nsmallest(max_count, keywords, key=lambda keyword: keyword.cost):
            for path in self.scope.find_transcript_files(self.transcripts, keyword.key):
                hit = Hit(path, keyword.channel, keyword.start, keyword.end, 0)
                keywords_by_hit.setdefault(hit, keyword)
        for hit in _select_new_hits(keywords_by_hit, exact_hits):
            yield hit, extract_keyword_features(keywords_by_hit[hit], self._find_terms_at(hit))

    def iter_example_hits(
        self, matches: Sequence[ExactMatch], exact_hits: Sequence[Hit], model: SearchModel
    ) -> Iterator[tuple[Hit, FloatArray | None]]:
        """Use the first `matches` as spoken examples, and yield each new hit with its features.

        The features are None where the transcript has no terms.
        """
        usable = ((match, query) for match in matches if (query := self._build_query(match, model)))
        if not (examples := list(islice(usable, EXAMPLE_COUNT))):
            return
        query = average_queries([query for _, query in examples], model)
        best_confidence = examples[0][0].confidence
        hits = find_hits(query, self.scope, model, None, MIN_EXAMPLE_SCORE)
        for hit in _select_new_hits(hits, exact_hits):
            if terms := self._find_terms_at(hit):
                yield hit, extract_example_features(hit.score, terms, self.forms, best_confidence)
            else:
                yield hit, None

    def _find_terms_at(self, hit: Hit) -> list[TimedTerm]:
        """Return the transcript's terms in the central half of `hit`."""
        quarter_s = (hit.end - hit.start) / 4
        start_s, end_s = hit.start + quarter_s, hit.end - quarter_s
        key = self.scope.find_transcript_key(self.transcripts, hit.path)
        return self.transcripts.find_terms_at(key, hit.channel, start_s, end_s)

    def _build_query(self, match: ExactMatch, model: SearchModel) -> Query | None:
        """Build a query from the indexed frames, so that the audio file is not needed."""
        if not match.has_exclusive_span or match.end - match.start > MAX_QUERY_SPEECH_S:
            return None
        span = Span(match.start, match.end)
        packed = self.scope.read_frames_by_digest(get_digest(match.key), match.channel, span)
        if len(packed) < MIN_QUERY_FRAMES:
            return None
        return build_query_from_frames(model, model.codec.unpack_frames(packed))


def _select_new_hits(ranked: Iterable[Hit], exact_hits: Sequence[Hit]) -> Iterator[Hit]:
    """Yield the hits whose central half overlaps none of `exact_hits` and no better new hit."""

    def overlaps_center(kept: Hit, hit: Hit) -> bool:
        quarter_s = (hit.end - hit.start) / 4
        return kept.start < hit.end - quarter_s and hit.start + quarter_s < kept.end

    return suppress_overlaps(
        ranked, lambda hit: [(hit.path, hit.channel)], overlaps_center, exact_hits
    )
