"""Tune the decoding weights and calibrate word confidences on held-out speakers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import jiwer
import numpy as np

from speechseq.asr.ctc.posteriors import DecodedWord, Posteriors
from speechseq.asr.decoding_options import CtcDecodingOptions, HybridDecodingOptions
from speechseq.asr.hybrid.decoder import HybridDecoder, extract_confidence_features
from speechseq.core.arrays import FloatArray
from speechseq.lm.decoding_graph import load_english_graph
from speechseq.options import DECODERS, DecoderName
from speechseq.parallel import ordered_map
from speechseq.progress import get_console
from speechseq.training.calibration import fit_logistic_regression

CTC_STEP_SIZES = {"language_weight": 0.1, "word_bonus": 0.75, "unknown_word": 2.0}
HYBRID_STEP_SIZES = {
    "acoustic_weight": 0.08,
    "letter_weight": 0.15,
    "prior_power": 0.2,
    "word_bonus": 1.0,
    "unknown_word": 3.0,
    "unknown_frame": 0.15,
}
MIN_ERROR_REDUCTION = 3  # in errors; a smaller reduction is noise


def tune_decoders(
    posteriors: Sequence[Posteriors], references: list[str], log_priors: FloatArray, threads: int
) -> dict[str, Any]:
    """Return the decoding options and confidence weights to store in the model's metadata."""
    decoder = HybridDecoder(
        load_english_graph(), log_priors, CtcDecodingOptions(), HybridDecodingOptions()
    )

    def decode_and_align(
        candidate: HybridDecoder, name: DecoderName
    ) -> tuple[list[list[DecodedWord]], jiwer.WordOutput]:
        decoded = list(ordered_map(lambda p: candidate.decode(p, name), posteriors, threads))
        return decoded, jiwer.process_words(
            references, [" ".join(w.text for w in words) for words in decoded]
        )

    def count_errors(candidate: HybridDecoder, name: DecoderName) -> int:
        _, alignment = decode_and_align(candidate, name)
        return int(alignment.substitutions + alignment.deletions + alignment.insertions)

    ctc_options = run_coordinate_descent(
        decoder.ctc_options,
        CTC_STEP_SIZES,
        lambda options: count_errors(replace(decoder, ctc_options=options), "ctc"),
    )
    decoder = replace(decoder, ctc_options=ctc_options)
    hybrid_options = run_coordinate_descent(
        decoder.hybrid_options,
        HYBRID_STEP_SIZES,
        lambda options: count_errors(replace(decoder, hybrid_options=options), "hybrid"),
    )
    decoder = replace(decoder, hybrid_options=hybrid_options)
    confidence_weights = {}
    for name in DECODERS:
        decoded, alignment = decode_and_align(decoder, name)
        get_console().print(f"held-out WER, {name}: {alignment.wer:.1%}")
        confidence_weights[name] = fit_confidence(posteriors, decoded, alignment)
    return {
        "ctc": ctc_options.to_dict(),
        "hybrid": hybrid_options.to_dict(),
        "confidence": confidence_weights,
    }


def fit_confidence(
    posteriors: Sequence[Posteriors], decoded: list[list[DecodedWord]], alignment: jiwer.WordOutput
) -> list[float]:
    """Fit the logistic weights that predict whether a decoded word matches its reference."""
    features = [
        extract_confidence_features(*pair) for pair in zip(posteriors, decoded, strict=True)
    ]
    is_correct = [
        chunk.type == "equal"
        for chunks in alignment.alignments
        for chunk in chunks
        for _ in range(chunk.hyp_start_idx, chunk.hyp_end_idx)
    ]
    return fit_logistic_regression(np.concatenate(features), np.array(is_correct, bool))


def run_coordinate_descent[Options: (CtcDecodingOptions, HybridDecodingOptions)](
    initial: Options, step_sizes: Mapping[str, float], count_errors: Callable[[Options], int]
) -> Options:
    """Minimize `count_errors` over the fields named in `step_sizes`, one field at a time.

    A step is accepted only if it removes at least `MIN_ERROR_REDUCTION` errors.
    """
    get_error_count = cache(count_errors)
    best, previous = initial, None
    while best != previous:
        previous = best
        for name, step_size in step_sizes.items():
            for step in (step_size, -step_size):
                while True:
                    change: dict[str, Any] = {name: round(getattr(best, name) + step, 3)}
                    if (
                        get_error_count(best._replace(**change))
                        > get_error_count(best) - MIN_ERROR_REDUCTION
                    ):
                        break
                    best = best._replace(**change)
    return best
