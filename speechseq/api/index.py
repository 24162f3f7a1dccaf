"""The `Index` class: indexing, search and maintenance of an archive of recordings."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from speechseq.api.arguments import raise_unless_partial, to_string_list
from speechseq.asr.options import RecognitionOptions
from speechseq.core.hits import GOOD_SCORE, Example, Hit, Mark, merge_hits
from speechseq.core.report import Report
from speechseq.errors import IndexAccessError, InputError, OptionError
from speechseq.index.reader import IndexReader
from speechseq.limits import MAX_PHRASE_TERMS, MAX_TERM_MIN_LENGTH_S, MAX_TERMS, MAX_TOP
from speechseq.options import CHANNEL_MODES, DEFAULT_INDEX, ChannelMode, validate_choice
from speechseq.parallel import get_cpu_count
lazy from speechseq.api.adaptation import adapt_index, reset_index
lazy from speechseq.api.examples import build_queries
lazy from speechseq.asr.registry import validate_options
lazy from speechseq.audio.decoding.process_pool import start_decoder
lazy from speechseq.embedding.model import SearchModel
lazy from speechseq.index.deletion import RemovalResult, remove_files, remove_missing_files
lazy from speechseq.index.inspection import IndexInfo, describe_index, find_corrupt_files
lazy from speechseq.index.judgments import put_mark, read_marks
lazy from speechseq.index.scope import SearchScope
lazy from speechseq.pipeline import index_stages
lazy from speechseq.pipeline.removal import open_index_writer
lazy from speechseq.pipeline.runner import run_chain
lazy from speechseq.pipeline.stages.embed import EmbedStage
lazy from speechseq.pipeline.stages.recognize import RecognizeStage
lazy from speechseq.pipeline.stages.segment import SegmentStage
lazy from speechseq.pipeline.stages.sources import ScanStage
lazy from speechseq.search.acoustic.search import find_hits
lazy from speechseq.search.discovery.terms import find_terms
lazy from speechseq.search.text.search import PhraseSearch
lazy from speechseq.text.tokenization import expand_query, extract_terms
lazy from speechseq.training.adaptation.comparison import ValidationResult


class Index:
    """A searchable index of recordings. No file is read or created until a method needs it.

    Args:
        folder: The index directory.
        threads: The number of threads, by default one per CPU core.
    """

    def __init__(self, folder: str | Path = DEFAULT_INDEX, *, threads: int | None = None) -> None:
        self.folder = Path(folder)
        self.threads = threads or get_cpu_count()
        self._model: SearchModel | None = None

    def add(
        self,
        *paths: str | Path,
        channels: ChannelMode = "auto",
        exclude: str | Sequence[str] = (),
        replace: bool = False,
        restore: bool = False,
        weights: str | Path | None = None,
        transcribe: bool | Mapping[str, Any] = False,
        transcripts: str | Path | None = None,
        cluster: str | None = None,
        report: Report | None = None,
    ) -> Report:
        """Index the new and changed recordings in the files and directories `paths`.

        The keywords correspond to the options of `speechseq index`. `transcribe` is a flag, or a
        mapping of `Transcriber` options. Files that fail are listed in the report's `failures`.
        """
        validate_choice("channels", channels, CHANNEL_MODES)
        report = report or Report()
        options = (
            RecognitionOptions(**({} if transcribe is True else transcribe)) if transcribe else None
        )
        chain = [
            ScanStage([Path(path) for path in paths], to_string_list(exclude)),
            SegmentStage(channels),
            index_stages.EmbedStoreStage(
                EmbedStage(Path(weights) if weights else None),
                index_stages.StoreStage(self.folder, replace, restore),
                Path(transcripts) if transcripts else None,
                RecognizeStage(validate_options(options)) if options else None,
            ),
        ]
        self.close()
        run_chain(chain, report, self.threads, cluster)
        return report

    def search(
        self,
        query: str | Path | Example | Sequence[str | Path | Example],
        *,
        at: tuple[float, float] | None = None,
        channel: int | None = None,
        top: int | None = 10,
        min_score: float | None = None,
        within: str | Path | Sequence[str | Path] = (),
        report: Report | None = None,
    ) -> list[Hit]:
        """Return the best matches of a spoken example, by descending score.

        Args:
            query: An audio file, an `Example`, or a sequence of examples of one term.
            at: The start and end of the example in its file, in seconds.
            channel: The channel of the example, counted from 0.
            top: The maximum number of hits, or None for all hits of at least `min_score`.
            min_score: The minimum score in [0, 1]. The default is 0, or 0.5 if `top` is None.
            within: Restricts the search to these files, directories or patterns.
            report: Receives the failures and warnings of unusable examples.
        """
        min_score = _resolve_min_score(top, min_score)
        items = [query] if isinstance(query, str | Path | Example) else query
        examples = [e if isinstance(e, Example) else Example(e, at, channel) for e in items]
        for example in examples:
            if example.at and not 0 <= example.at[0] < example.at[1] < math.inf:
                raise OptionError(
                    f"at must be (start, end) in seconds with 0 <= start < end, got {example.at}"
                )
        start_decoder()
        scope = SearchScope(self.store, to_string_list(within))
        queries = build_queries(
            examples, self.store, self.model, report or Report(on_failure=raise_unless_partial)
        )
        return merge_hits([find_hits(q, scope, self.model, top, min_score) for q in queries])[:top]

    def search_text(
        self,
        phrase: str,
        *,
        top: int | None = 10,
        min_score: float | None = None,
        within: str | Path | Sequence[str | Path] = (),
        by_sound: bool = True,
    ) -> list[Hit]:
        """Return the occurrences of `phrase` in the transcripts, by descending score.

        With `by_sound`, acoustically similar spans are added. Unless `min_score` is given, all
        text matches are kept, and acoustic hits need a score of 0.5. `top` and `within` are as in
        `search`.
        """
        min_text_score = _resolve_min_score(top, min_score or 0)
        min_acoustic_score = _resolve_min_score(None, min_score)
        word_count = len(extract_terms(phrase[: 100 * MAX_PHRASE_TERMS], ""))
        if not 0 < word_count <= MAX_PHRASE_TERMS:
            raise OptionError(
                f"phrase must have from 1 to {MAX_PHRASE_TERMS} words, got {word_count}"
            )
        with self.store.open_transcripts() as transcripts:
            if not transcripts:
                raise IndexAccessError(
                    f"{self.folder}: has no words; index with --transcribe or --transcripts"
                )
            scope = SearchScope(self.store, to_string_list(within))
            forms = expand_query(phrase, transcripts.list_languages())
            search = PhraseSearch(transcripts, scope, forms)
            matches, text_hits = search.find_exact_hits()
            acoustic_hits = (
                search.find_acoustic_hits(matches, text_hits, self.model) if by_sound else []
            )
        hits = [hit for hit in text_hits if hit.score >= min_text_score]
        hits += [hit for hit in acoustic_hits if hit.score >= min_acoustic_score]
        return merge_hits([hits])[:top]

    def terms(
        self,
        count: int = 50,
        *,
        top: int = 20,
        min_length: float = 0.4,
        within: str | Path | Sequence[str | Path] = (),
    ) -> list[list[Hit]]:
        """Discover up to `count` recurring words and phrases, without using transcripts.

        Each lasts at least `min_length` seconds, and is returned as a list of up to `top` hits.
        """
        if not 1 <= count <= MAX_TERMS:
            raise OptionError(f"count must be from 1 to {MAX_TERMS}, got {count}")
        if not 2 <= top <= MAX_TOP:
            raise OptionError(f"top must be from 2 to {MAX_TOP}, got {top}")
        if not 0 < min_length <= MAX_TERM_MIN_LENGTH_S:
            raise OptionError(
                f"min_length must be in (0, {MAX_TERM_MIN_LENGTH_S}] seconds, got {min_length}"
            )
        return find_terms(
            SearchScope(self.store, to_string_list(within)), self.model, count, top, min_length
        )

    def adapt(
        self, *annotations: str | Path, tier: str | None = None, report: Report | None = None
    ) -> ValidationResult | None:
        """Fine-tune the model on the corpus, and reindex if it improves on held-out speech.

        `annotations` are ELAN or Praat files whose `tier` labels single words. Returns None if it
        only resumed an interrupted run.
        """
        paths = [Path(path) for path in annotations]
        return adapt_index(
            self._prepare_for_writing(), paths, tier, self.threads, report or Report()
        )

    def reset(self, *, report: Report | None = None) -> None:
        """Reindex with the shipped model, unless the index already uses it."""
        reset_index(self._prepare_for_writing(), self.threads, report or Report())

    def mark(self, term: str, hit: Hit | Mark, is_right: bool | None = True) -> None:
        """Store the relevance judgment of `hit` for `term`. `is_right=None` deletes it."""
        mark = Mark(term, hit.path, hit.channel, hit.start, hit.end, bool(is_right))
        put_mark(self.store, mark, is_withdrawn=is_right is None)

    def marks(self, term: str | None = None) -> list[Mark]:
        """Return the relevance judgments of `term`, or of all terms."""
        return read_marks(self.store, term)

    def durations(self) -> dict[Path, float]:
        """Return the duration of each recording in seconds."""
        return {path: entry.duration_s for path, entry in self.store.get_entries_by_path().items()}

    def remove(self, *paths: str | Path, missing: bool = False) -> RemovalResult:
        """Remove the recordings under `paths` from the index, and exclude them from later runs.

        With `missing`, remove only the entries of files that no longer exist, without excluding
        them. The audio files are never modified.
        """
        if "" in paths:
            raise OptionError("paths must not contain '', which would select the current directory")
        failures: list[InputError] = []
        with open_index_writer(
            self._prepare_for_writing(), None, self.threads, failures.append
        ) as writer:
            remove_entries = remove_missing_files if missing else remove_files
            removal = remove_entries(writer, [Path(path) for path in paths])
        removal.failures += failures
        return removal

    def info(self) -> IndexInfo:
        """Return the contents, size and failures of the index."""
        return describe_index(self.store)

    def check(self) -> list[Path]:
        """Read the whole index and return its corrupt files. The next `add` repairs them."""
        return find_corrupt_files(self.folder)

    @cached_property
    def store(self) -> IndexReader:
        """The reader of the index, opened on first use."""
        return IndexReader(self.folder)

    @property
    def model(self) -> SearchModel:
        """The index's embedding model. It is reloaded if another process has replaced it."""
        if not self._model or self._model.weights.digest != self.store.weights.digest:
            self._model = SearchModel(self.store.weights, self.threads).load_networks()
        return self._model

    def _prepare_for_writing(self) -> Path:
        self.store  # noqa: B018 (raises if the index is missing, instead of creating it)
        self.close()
        return self.folder

    def close(self) -> None:
        """Close the files of the index. They are reopened on the next use.

        A writer may replace the catalog, and Windows cannot delete a memory-mapped file.
        """
        if reader := self.__dict__.pop("store", None):
            reader.database.close()


def _resolve_min_score(top: int | None, min_score: float | None) -> float:
    """Validate `top` and `min_score`, and return the effective minimum score."""
    if top is not None and not 1 <= top <= MAX_TOP:
        raise OptionError(f"top must be from 1 to {MAX_TOP}, or None for all good hits, got {top}")
    if min_score is not None and not 0 <= min_score <= 1:
        raise OptionError(f"min_score must be from 0 to 1, got {min_score}")
    if min_score is not None:
        return min_score
    return GOOD_SCORE if top is None else 0
