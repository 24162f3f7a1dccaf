"""Fit the weights of `word_timestamps.py` and `language_id.py` in `speechseq/asr/whisper`.

Usage: python pipelines/recipes/joint_pass.py SPEECH

Uses the held-out speakers of SPEECH/train, with every fourth clip degraded, and the first clips of
each language in SPEECH/languages. The benchmarks use the last ones.
"""

import sys
from itertools import groupby
from pathlib import Path
from statistics import fmean

import jiwer
import numpy as np
from held_out import AudioFile, read_held_out_labels

from speechseq.asr.ctc.word_alignment import force_align_words
from speechseq.asr.hybrid.verification import extract_confidence_features
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.whisper import language_id
from speechseq.asr.whisper.decoding import DecodingJob
from speechseq.asr.whisper.recognizer import JointRecognizer
from speechseq.asr.whisper.word_timestamps import split_words, sum_log_probabilities
from speechseq.audio.buffers import AudioBlock
from speechseq.audio.segmentation import segment_speech
from speechseq.formats.datasets import read_labels
from speechseq.models.whisper.decoder_backend import MAX_BATCH_CHUNKS
from speechseq.parallel import get_cpu_count, ordered_map
from speechseq.training.calibration import fit_logistic_regression
from speechseq.training.data import augmentation

CLIPS_PER_SOURCE, CLIPS_PER_LANGUAGE = 90, 4


def load_english_clips(speech_directory: Path):
    """Yield (language, text, samples) for clips from each source corpus."""
    rng = np.random.default_rng(0)
    held_out = read_held_out_labels(speech_directory)
    babble_sources = [AudioFile(label.path) for label in held_out]
    for prefixes in ("cv", "so", tuple("0123456789")):
        labels = [label for label in held_out if label.path.name.startswith(prefixes)]
        for count, index in enumerate(rng.permutation(len(labels))[:CLIPS_PER_SOURCE]):
            samples = AudioFile(labels[index].path).load_samples()
            samples = (
                samples if count % 4 else augmentation.degrade_audio(samples, rng, babble_sources)
            )
            yield "en", labels[index].text, samples


def load_foreign_clips(speech_directory: Path):
    labels = read_labels(speech_directory / "languages/text.tsv")
    for name, clips in groupby(labels, lambda label: label.path.stem.rpartition("-")[0]):
        for label in list(clips)[:CLIPS_PER_LANGUAGE]:
            yield name.partition("-")[0], label.text, AudioFile(label.path).load_samples()


def encode_clips(recognizer: JointRecognizer, clips):
    """Return (language, text, encoded chunk, language scores) for each single-chunk clip."""

    def encode_clip(clip):
        chunks = list(recognizer.info.pack_chunks(segment_speech([AudioBlock(0, clip[2][None])])))
        if len(chunks) == 1 and (encoded := recognizer.chunk_encoder.encode_chunk(chunks[0])):
            return (
                clip[0],
                clip[1],
                encoded,
                recognizer.chunk_encoder.language_identifier.identify_languages([encoded])[0][0],
            )
        return None

    return list(filter(None, ordered_map(encode_clip, clips, get_cpu_count())))


def decode_jobs(recognizer: JointRecognizer, jobs):
    second_pass = recognizer.second_pass
    tasks = [second_pass.build_task(job) for job in jobs]
    batches = [
        tasks[start : start + MAX_BATCH_CHUNKS] for start in range(0, len(tasks), MAX_BATCH_CHUNKS)
    ]
    return [
        tokens
        for batch in ordered_map(second_pass.search.decode, batches, get_cpu_count())
        for tokens in batch
    ]


def compute_mean_log_probability(tokens):
    return fmean(token.log_probability for token in tokens)


def fit_and_print(name, features, is_correct):
    features, is_correct = np.array(features, np.float32), np.array(is_correct)
    weights = fit_logistic_regression(features, is_correct)
    error_count = ((features @ weights > 0) != is_correct).sum()
    print(f"{name}: {weights}; {error_count} of {len(features)} misclassified", flush=True)


def fit_confidence(recognizer: JointRecognizer, english, decoded):
    features, is_correct = [], []
    for (_, text, encoded, _), tokens in zip(english, decoded, strict=True):
        words = split_words(tokens, recognizer.second_pass.search.tokenizer)
        aligned = force_align_words([word.text for word in words], encoded.first_pass.posteriors)
        hypothesis = [
            (index, part) for index, word in enumerate(aligned) for part in word.text.split()
        ]
        (chunks,) = jiwer.process_words(text, " ".join(part for _, part in hypothesis)).alignments
        error_indices = {
            hypothesis[position][0]
            for chunk in chunks
            if chunk.type != "equal"
            for position in range(chunk.hyp_start_idx, chunk.hyp_end_idx)
        }
        scores = [sum_log_probabilities(word, tokens) for word in words]
        features += list(extract_confidence_features(scores, aligned, encoded.first_pass))
        is_correct += [index not in error_indices for index in range(len(words))]
    fit_and_print("CONFIDENCE_WEIGHTS", features, is_correct)


def fit_language_id(recognizer: JointRecognizer, english, decoded, foreign):
    def extract_features(scores):
        return [
            scores.logits[0] - np.logaddexp.reduce(scores.logits[1:]),
            scores.acoustic_score,
            1,
        ]

    clips = english + foreign
    is_english = [language == "en" for language, *_ in clips]
    fit_and_print(
        "1, ACOUSTIC_WEIGHT, ACOUSTIC_BIAS",
        [extract_features(clip[3]) for clip in clips],
        is_english,
    )
    trial_clips = [clip for clip in foreign if clip[3].select_initial_language() == "en"]
    trials = decoded + decode_jobs(
        recognizer, [DecodingJob(*clip[2:], "en") for clip in trial_clips]
    )
    ambiguous = [
        ([*extract_features(scores), compute_mean_log_probability(tokens)], language == "en")
        for (language, _, _, scores), tokens in zip(english + trial_clips, trials, strict=True)
        if scores.compute_log_odds("en") < language_id.ACCEPT_LOG_ODDS
    ]
    fit_and_print(
        "1, TRIAL_ACOUSTIC_WEIGHT, TRIAL_BIAS, TRIAL_TOKEN_WEIGHT", *zip(*ambiguous, strict=True)
    )
    jobs = [DecodingJob(*clip[2:], clip[3].select_non_english()) for clip in foreign]
    features = [
        [
            job.language_scores.compute_log_odds(job.language),
            compute_mean_log_probability(tokens),
            1,
        ]
        for job, tokens in zip(jobs, decode_jobs(recognizer, jobs), strict=True)
    ]
    fit_and_print(
        "NON_ENGLISH_CONFIDENCE_WEIGHTS",
        features,
        [job.language == c[0] for job, c in zip(jobs, foreign, strict=True)],
    )


def main(speech_directory: Path) -> None:
    recognizer = JointRecognizer(RecognitionOptions(), get_cpu_count())
    english = encode_clips(recognizer, load_english_clips(speech_directory))
    decoded = decode_jobs(recognizer, [DecodingJob(*clip[2:], "en") for clip in english])
    fit_confidence(recognizer, english, decoded)
    fit_language_id(
        recognizer, english, decoded, encode_clips(recognizer, load_foreign_clips(speech_directory))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
