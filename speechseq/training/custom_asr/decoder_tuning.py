"""Tune the CTC prefix beam search and calibrate word confidences on held-out utterances."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jiwer
import numpy as np

from speechseq.asr.ctc.posteriors import DecodedWord, Posteriors
from speechseq.asr.decoding_options import CtcDecodingOptions
from speechseq.asr.hybrid.custom_decoder import CustomCtcDecoder, CustomLanguageModel
from speechseq.options import DecoderName
from speechseq.parallel import ordered_map
from speechseq.text.error_rates import ErrorCounts, compute_error_counts, format_for_wer
from speechseq.training.acoustic.decoder_tuning import fit_confidence, run_coordinate_descent

INITIAL_OPTIONS = CtcDecodingOptions(
    language_weight=0.5, word_bonus=1.5, unknown_word=-2.0, unknown_letter=0.5
)
STEP_SIZES = {
    "language_weight": 0.1,
    "word_bonus": 0.75,
    "unknown_word": 1.5,
    "unknown_letter": 0.4,
}


def tune_decoder(
    language_model: CustomLanguageModel,
    posteriors: Sequence[Posteriors],
    references: list[str],
    threads: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the decoding metadata to store with the model, and the held-out metrics."""
    decoder = CustomCtcDecoder.from_language_model(language_model, INITIAL_OPTIONS)

    def decode_all(options: CtcDecodingOptions, name: DecoderName) -> list[list[DecodedWord]]:
        candidate = replace(decoder, ctc_options=options)
        return list(ordered_map(lambda p: candidate.decode(p, name), posteriors, threads))

    def count_errors(decoded: list[list[DecodedWord]]) -> ErrorCounts:
        hypotheses = [
            "".join(w.text if w.is_joined else f" {w.text}" for w in words) for words in decoded
        ]
        return compute_error_counts(language_model.alphabet, references, hypotheses)

    options = run_coordinate_descent(
        INITIAL_OPTIONS, STEP_SIZES, lambda options: count_errors(decode_all(options, "ctc")).total
    )
    decoder_names: list[DecoderName] = ["ctc", "greedy"]
    decoded = {name: decode_all(options, name) for name in decoder_names}
    formatted_references, confidence_weights = (
        [format_for_wer(sentence.split()) for sentence in references],
        {},
    )
    for name, utterance_words in decoded.items():
        alignment = jiwer.process_words(
            formatted_references, [" ".join(w.text for w in words) for words in utterance_words]
        )
        confidence_weights[name] = fit_confidence(posteriors, utterance_words, alignment)
    vocabulary = set(format_for_wer(language_model.words).split())
    metrics = count_errors(decoded["ctc"]).rates | {
        "new_words": float(
            np.mean([w not in vocabulary for line in formatted_references for w in line.split()])
        )
    }
    return {"ctc": options.to_dict(), "confidence": confidence_weights}, metrics
