"""Fit `CONFIDENCE_WEIGHTS` of `speechseq/asr/transducer/refinement.py`.

Usage: python pipelines/recipes/transducer_pass.py MANIFEST

MANIFEST lists mono English recordings with their text. Parakeet was trained on LibriSpeech and
Common Voice, so it needs other speech too.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

import speechseq
from speechseq.asr.hybrid import verification
from speechseq.formats.datasets import read_labels
from speechseq.text.normalization import verbalize_text
from speechseq.training.calibration import fit_logistic_regression

FILLERS = {"uh", "um", "hmm", "mm"}  # the word error rate ignores them


def label_words(reference: str, spoken_forms: list[str]) -> list[bool]:
    """Return whether each hypothesis word is correct, comparing spoken forms."""
    respell = EnglishTextNormalizer().standardize_spellings
    parts = [(i, part) for i, form in enumerate(spoken_forms) for part in form.split()]
    (chunks,) = jiwer.process_words(
        respell(" ".join(verbalize_text(reference))), respell(" ".join(part for _, part in parts))
    ).alignments
    error_indices = {
        index
        for chunk in chunks
        if chunk.type != "equal"
        for index, part in parts[chunk.hyp_start_idx : chunk.hyp_end_idx]
        if part not in FILLERS
    }
    return [index not in error_indices for index in range(len(spoken_forms))]


def main(manifest_path: Path) -> None:
    transcriber = speechseq.Transcriber(language="en", threads=1)
    extract_features = verification.extract_confidence_features
    features, is_correct, spoken_forms = [], [], []

    def record_features(scores, alignments, first_pass):
        features.append(extract_features(scores, alignments, first_pass))
        spoken_forms.extend(alignment.text for alignment in alignments)
        return features[-1]

    with patch.object(verification, "extract_confidence_features", record_features):
        for label in read_labels(manifest_path):
            spoken_forms.clear()
            list(transcriber.transcribe(label.path))
            is_correct += label_words(label.text, spoken_forms)
    weights = fit_logistic_regression(np.concatenate(features), np.array(is_correct))
    print(f"CONFIDENCE_WEIGHTS: {weights}; {sum(is_correct)} of {len(is_correct)} words correct")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
