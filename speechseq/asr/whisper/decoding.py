"""Pass 2: decodes encoded chunks to segments, removes hallucinations and retries deletions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from speechseq.asr.chunking import AudioChunk
from speechseq.asr.ctc.keyword_spotting import pack_posteriors
from speechseq.asr.ctc.word_alignment import CtcPrefixScorer
from speechseq.asr.hotword_correction import HotwordCorrector
from speechseq.asr.hybrid.verification import (
    FrameRange,
    align_with_ctc,
    find_deletions,
    remove_hallucinations,
)
from speechseq.asr.postprocessing import TimedWord, apply_script, build_segments
from speechseq.asr.whisper.beam_search import (
    DecodedToken,
    JointBeamSearch,
    SearchTask,
)
from speechseq.asr.whisper.encoded_chunk import EncodedChunk
from speechseq.asr.whisper.language_id import LanguageScores
from speechseq.asr.whisper.word_timestamps import (
    CONFIDENCE_WEIGHTS,
    align_with_attention,
    split_words,
    sum_log_probabilities,
)
from speechseq.core.transcript import Segment
from speechseq.models.languages import ENGLISH
from speechseq.models.whisper.decoder_backend import MAX_BATCH_CHUNKS
from speechseq.text.chinese import CHINESE_LANGUAGES, ChineseScript
from speechseq.text.normalization import LONG_PAUSE_S

MAX_RETRIES = 3
MIN_DELETION_FRAMES = 35  # of speech; less is a hesitation or a breath
# Speech within this many frames of a word is not a deletion. It depends on the timestamp method.
CTC_TOLERANCE_FRAMES, ATTENTION_TOLERANCE_FRAMES, TRANSLATION_TOLERANCE_FRAMES = 0, 20, 100
TRANSLATION_PAUSE_S = 5.0  # translated words follow neither the order nor the rate of the speech
# Without the acoustic model, Whisper's no-speech rule rejects a chunk.
NO_SPEECH_THRESHOLD, LOG_PROBABILITY_THRESHOLD, CERTAIN_NO_SPEECH_THRESHOLD = 0.3, -1.0, 0.8


@dataclass(frozen=True)
class DecodingJob:
    """An encoded chunk to decode in one language.

    Attributes:
        encoded: The chunk.
        language_scores: The result of language identification.
        forced_language: Set after a trial decoding has rejected English.
        retries_left: How many more times deletions within this chunk may be decoded again.
    """

    encoded: EncodedChunk
    language_scores: LanguageScores
    forced_language: str | None = None
    retries_left: int = MAX_RETRIES

    @cached_property
    def language(self) -> str:
        return self.forced_language or self.language_scores.select_initial_language()


@dataclass(frozen=True)
class SecondPass:
    """The joint beam search with its postprocessing and its retries.

    Attributes:
        search: The beam search.
        create_jobs: Encodes the part of a chunk that is retried.
        translate: Whether speech in other languages is translated to English.
        hotword_corrector: Replaces English words that are phonetically close to a hotword.
        chinese_script: The script of Chinese output; None keeps the model's.
    """

    search: JointBeamSearch
    create_jobs: Callable[[AudioChunk], list[DecodingJob]]
    translate: bool
    hotword_corrector: HotwordCorrector | None
    chinese_script: ChineseScript | None = None

    def decode_jobs(self, jobs: Sequence[DecodingJob]) -> list[list[Segment]]:
        """Return the segments of each job, including those of its retries.

        A segment without text marks speech for which no words were decoded.
        """
        segments: list[list[Segment]] = [[] for _ in jobs]
        queue = list(enumerate(jobs))
        while queue:
            batch, queue = queue[:MAX_BATCH_CHUNKS], queue[MAX_BATCH_CHUNKS:]
            token_sequences = self.search.decode([self.build_task(job) for _, job in batch])
            for (job_index, job), tokens in zip(batch, token_sequences, strict=True):
                job_segments, retry_jobs = self._finish_job(job, tokens)
                segments[job_index] += job_segments
                queue += [(job_index, retry_job) for retry_job in retry_jobs]
        return segments

    def build_task(self, job: DecodingJob) -> SearchTask:
        """Return the input of the beam search. Only English has a CTC scorer."""
        first_pass, options, scorer = job.encoded.first_pass, self.search.options, None
        if job.language == ENGLISH and first_pass:
            scorer = CtcPrefixScorer(first_pass.posteriors.letters, options.log_posterior_floor)
        prompt = self.search.tokenizer.build_prompt(
            job.language, translate=self._is_translated(job)
        )
        return SearchTask(job.encoded.cross_kv, prompt, scorer)

    def _is_translated(self, job: DecodingJob) -> bool:
        return self.translate and job.language != ENGLISH

    def _finish_job(
        self, job: DecodingJob, tokens: Sequence[DecodedToken]
    ) -> tuple[list[Segment], list[DecodingJob]]:
        """Return the segments that `tokens` give, and the jobs that must be decoded next."""
        chunk, first_pass, scores = job.encoded.chunk, job.encoded.first_pass, job.language_scores
        mean_log_probability = fmean(token.log_probability for token in tokens)
        if not first_pass:
            if _is_no_speech(scores.no_speech_probability, mean_log_probability):
                return [], []
        elif job.language == ENGLISH and not job.forced_language:
            text = self.search.tokenizer.decode_tokens([token.token_id for token in tokens])
            if scores.rejects_english_trial(mean_log_probability, text):
                return [], [replace(job, forced_language=scores.select_non_english())]
        words, word_ranges, tolerance_frames = self._align_words(job, tokens)
        if job.language in CHINESE_LANGUAGES:
            words = apply_script(words, self.chinese_script)
        confidence = scores.compute_confidence(job.language, mean_log_probability)
        pause_s = TRANSLATION_PAUSE_S if self._is_translated(job) else LONG_PAUSE_S
        segments = build_segments(words, chunk, pause_s, job.language, confidence)
        if self._is_translated(job):
            segments = [replace(segment, words=[]) for segment in segments]
        if segments and job.language == ENGLISH and first_pass:
            packed = pack_posteriors(first_pass.posteriors.letters, chunk.get_frame_times())
            segments[0] = replace(segments[0], packed_posteriors=packed)
        deletions = find_deletions(
            job.encoded.is_speech, word_ranges, MIN_DELETION_FRAMES, tolerance_frames
        )
        if deletions and not words:
            return [Segment(*chunk.span, chunk.channel, job.language, "", [], confidence)], []
        prior_languages = scores.prior_languages | {job.language}
        retry_jobs = [
            replace(
                retry_job,
                language_scores=retry_job.language_scores.with_prior_languages(prior_languages),
                retries_left=job.retries_left - 1,
            )
            for start, end in deletions
            if job.retries_left and end - start < chunk.frame_count
            for retry_job in self.create_jobs(chunk.slice_frames(start, end))
        ]
        return segments, retry_jobs

    def _align_words(
        self, job: DecodingJob, tokens: Sequence[DecodedToken]
    ) -> tuple[list[TimedWord], list[FrameRange], int]:
        """Return the timed words, and the ranges and the tolerance for `find_deletions`."""
        encoded, tokenized_words = job.encoded, split_words(tokens, self.search.tokenizer)
        if job.language == ENGLISH and encoded.first_pass:
            texts = [word.text for word in tokenized_words]
            scores = [sum_log_probabilities(word, tokens) for word in tokenized_words]
            words = align_with_ctc(texts, scores, encoded.first_pass, CONFIDENCE_WEIGHTS)
            words = remove_hallucinations(words, encoded.is_speech)
            if self.hotword_corrector:
                words = self.hotword_corrector.correct_words(words, encoded.first_pass.words)
            return words, [(w.start_frame, w.end_frame) for w in words], CTC_TOLERANCE_FRAMES
        words = align_with_attention(tokenized_words, tokens, encoded.is_speech)
        word_ranges = [(word.start_frame, word.end_frame) for word in words]
        if self._is_translated(job):
            return words, word_ranges, TRANSLATION_TOLERANCE_FRAMES
        return (
            remove_hallucinations(words, encoded.is_speech),
            word_ranges,
            ATTENTION_TOLERANCE_FRAMES,
        )


def _is_no_speech(no_speech_probability: float, mean_log_probability: float) -> bool:
    return no_speech_probability > CERTAIN_NO_SPEECH_THRESHOLD or (
        no_speech_probability > NO_SPEECH_THRESHOLD
        and mean_log_probability < LOG_PROBABILITY_THRESHOLD
    )
