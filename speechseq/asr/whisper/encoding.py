"""Encodes chunks, and splits them into one decoding job for each span of one language."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from speechseq.asr.base import FeatureExtractor
from speechseq.asr.chunking import AudioChunk
from speechseq.asr.hybrid.first_pass import FirstPass
from speechseq.asr.whisper.decoding import DecodingJob
from speechseq.asr.whisper.encoded_chunk import EncodedChunk
from speechseq.asr.whisper.language_id import (
    LanguageIdentifier,
    LanguageScores,
    confirm_switch_points,
)
from speechseq.models.whisper.decoder import TextDecoder
from speechseq.models.whisper.encoder import RecognitionEncoder

type ScoredChunk = tuple[EncodedChunk, LanguageScores]


@dataclass(frozen=True)
class ChunkEncoder:
    """Runs everything that precedes the joint beam search.

    Attributes:
        features: Extracts the encoder's input.
        encoder: The Whisper encoder.
        first_pass: None if the checkpoint has no acoustic model.
        decoder: Projects the encoder output to cross-attention keys and values.
        language_identifier: Scores languages, and proposes the frames where they change.
    """

    features: FeatureExtractor
    encoder: RecognitionEncoder
    first_pass: FirstPass | None
    decoder: TextDecoder
    language_identifier: LanguageIdentifier

    def encode_chunk(self, chunk: AudioChunk) -> EncodedChunk | None:
        """Run the encoder and pass 1. Return None if pass 1 detects no speech."""
        output = self.encoder(chunk.compute_features(self.features))
        result = None
        if self.first_pass:
            result = self.first_pass.decode_chunk(
                chunk, output.features, "hybrid", use_narrow_beam=True
            )
            if not result.is_speech.any():
                return None
        return EncodedChunk(chunk, self.decoder.compute_cross_kv(output.tokens), result)

    def create_jobs(self, chunk: AudioChunk) -> list[DecodingJob]:
        """Encode `chunk` and return its decoding jobs."""
        return self.create_batch_jobs([self.encode_chunk(chunk)])[0]

    def create_batch_jobs(self, batch: Sequence[EncodedChunk | None]) -> list[list[DecodingJob]]:
        """Return the decoding jobs of each item of `batch`; None has no jobs."""
        speech_chunks = [encoded for encoded in batch if encoded]
        results = iter(self.language_identifier.identify_languages(speech_chunks))
        return [
            self._split_by_language(encoded, *next(results)) if encoded else [] for encoded in batch
        ]

    def _split_by_language(
        self, encoded: EncodedChunk, scores: LanguageScores, switch_frames: list[int]
    ) -> list[DecodingJob]:
        """Encode the parts separately, and drop switch points until the rest are all confirmed."""
        while switch_frames:
            start_frames, parts = self._encode_parts(encoded.chunk, switch_frames)
            part_scores = [language_scores for _, language_scores in parts]
            switch_frames = confirm_switch_points(part_scores, start_frames[1:])
            if switch_frames and len(switch_frames) == len(parts) - 1:
                return [DecodingJob(*part) for part in parts]
        return [DecodingJob(encoded, scores)]

    def _encode_parts(
        self, chunk: AudioChunk, switch_frames: list[int]
    ) -> tuple[list[int], list[ScoredChunk]]:
        """Return the start frames of the parts that have speech, and those parts with scores."""
        parts_by_start = {
            start: part
            for start, end in pairwise([0, *switch_frames, chunk.frame_count])
            if (part := self.encode_chunk(chunk.slice_frames(start, end)))
        }
        parts = list(parts_by_start.values())
        scores = [scores for scores, _ in self.language_identifier.identify_languages(parts)]
        return list(parts_by_start), list(zip(parts, scores, strict=True))
