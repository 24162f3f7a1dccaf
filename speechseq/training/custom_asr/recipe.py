"""`train recognizer`: build a single-file custom recognizer from transcribed speech."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from numpy.random import Generator

from speechseq.asr.ctc.beam_search import greedy_search
from speechseq.asr.ctc.posteriors import Posteriors
from speechseq.asr.hybrid.custom_decoder import CustomLanguageModel
from speechseq.core.recording import Recording
from speechseq.errors import InputError, SpeechseqError
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.datasets import Utterance
from speechseq.hashing import compute_digest
from speechseq.models.acoustic import AcousticNetwork
from speechseq.models.checkpoint import save_weights
from speechseq.models.pretrained import RECOGNITION_ENCODER
from speechseq.pipeline.output.policy import OVERWRITE_POLICY, OutputPolicy
from speechseq.progress import escape_unprintable, get_console
from speechseq.runtime.device import Device
from speechseq.text.alphabet import RESERVED_LETTERS, Alphabet
from speechseq.text.error_rates import compute_error_counts
from speechseq.training.acoustic.dataset import build_training_examples, encode_mixture
from speechseq.training.acoustic.encoders import load_whisper_encoder
from speechseq.training.acoustic.inference import compute_posteriors
from speechseq.training.checkpoint import export_weights
from speechseq.training.custom_asr.dataset import UtteranceClip, extract_clips, split_clips
from speechseq.training.custom_asr.decoder_tuning import tune_decoder
from speechseq.training.custom_asr.filtering import (
    RejectedUtterances,
    filter_utterances,
    strip_phonetic_brackets,
)
from speechseq.training.custom_asr.fine_tuning import (
    BucketingSampler,
    initialize_for_alphabet,
    load_english_network,
)
from speechseq.training.data.corpus import Clip
from speechseq.training.data.feature_cache import CachedExample, FeatureCache, RawExample
from speechseq.training.data.mixtures import Mixture
from speechseq.training.trainer import Schedule, train_network
from speechseq.training.work_directory import create_training_directory, delete_training_runs

LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.1
MIN_STEPS, STEPS_PER_MINUTE, MAX_STEPS = 120, 7, 4000
VALIDATION_COUNT, MAX_STALE_VALIDATIONS = 10, 4
DEGRADATION_PROBABILITY = 0.5  # for every copy but the first, which is clean
CLIPS_PER_FILE = 32
MAX_PRINTED_LETTERS, MIN_LETTER_COUNT = 120, 3
RUN_PREFIX = "recognizer-"  # of the subdirectory for each set of utterances


@dataclass(frozen=True)
class RecognizerTrainingOptions:
    """The fields are options of `speechseq train recognizer`."""

    texts: Sequence[Path] = ()
    language: str = "und"
    steps: int | None = None
    copies: int = 2
    seed: int = 0
    work: Path | None = None
    threads: int = 1


def train_recognizer(
    utterances: Sequence[Utterance],
    alphabet: Alphabet,
    output_path: Path,
    options: RecognizerTrainingOptions,
    policy: OutputPolicy = OVERWRITE_POLICY,
) -> dict[str, Any]:
    """Train a recognizer, write it to `output_path`, and return its held-out metrics."""
    utterances, rejected = strip_phonetic_brackets(utterances), RejectedUtterances()
    alphabet = alphabet.fit_to_texts([utterance.text for utterance in utterances])
    extra_texts = {
        path: list(map(alphabet.split_words, read_lines(path))) for path in options.texts
    }
    utterances = filter_utterances(utterances, alphabet, rejected)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with _open_training_directory(options.work, output_path) as training_directory:
        run_directory = (
            training_directory
            / f"{RUN_PREFIX}{_compute_data_fingerprint(utterances, options.seed)}"
        )
        clips = extract_clips(utterances, run_directory / "clips", rejected)
        rejected.print_summary()
        return _train_and_save(
            clips, alphabet, extra_texts, run_directory, output_path, options, policy
        )


@contextmanager
def _open_training_directory(work_directory: Path | None, output: Path) -> Iterator[Path]:
    """Yield the training directory in `work_directory`, or by default in `OUTPUT.work`.

    The default one is deleted afterwards, unless the same command could resume from it.
    """
    if work_directory:
        yield create_training_directory(work_directory)
        return
    directory = create_training_directory(output.with_name(f"{output.name}.work"))
    try:
        yield directory
    except SpeechseqError:
        if not any(directory.glob(f"{RUN_PREFIX}*/features")):
            delete_training_runs(directory, f"{RUN_PREFIX}*")
        raise
    delete_training_runs(directory, f"{RUN_PREFIX}*")


def _train_and_save(
    clips: Sequence[UtteranceClip],
    alphabet: Alphabet,
    extra_texts: Mapping[Path, list[list[str]]],
    run_directory: Path,
    output_path: Path,
    options: RecognizerTrainingOptions,
    policy: OutputPolicy,
) -> dict[str, Any]:
    training, held_out = split_clips(clips, options.seed)
    alphabet = _build_alphabet(alphabet, clips)
    extra_sentences = [
        sentence
        for path in extra_texts
        for sentence in _split_spellable_runs(path, extra_texts[path], alphabet)
    ]
    minutes = [sum(clip.duration_s for clip in subset) / 60 for subset in (training, held_out)]
    get_console().print(
        f"Training on {len(training)} utterances ({minutes[0]:.1f} min), "
        f"and holding out {len(held_out)} ({minutes[1]:.1f} min)"
    )
    steps = options.steps or min(MAX_STEPS, MIN_STEPS + round(STEPS_PER_MINUTE * minutes[0]))
    network, posteriors = _fine_tune(
        training, held_out, alphabet, run_directory, replace(options, steps=steps)
    )

    references = [clip.utterance.text for clip in held_out]
    lm_sentences = [clip.utterance.text.split() for clip in training]
    # The extra text may repeat the transcripts, including the held-out ones.
    transcripts = {clip.utterance.text for clip in clips}
    lm_sentences += [words for words in extra_sentences if " ".join(words) not in transcripts]
    metadata, metrics = tune_decoder(
        CustomLanguageModel.from_sentences(alphabet, lm_sentences),
        posteriors,
        references,
        options.threads,
    )
    metrics |= {"training_minutes": minutes[0], "held_out_minutes": minutes[1]}

    language_model = CustomLanguageModel.from_sentences(
        alphabet, lm_sentences + [line.split() for line in references]
    )
    arrays = export_weights(network, "acoustic.")
    metadata |= language_model.to_metadata() | {
        "language": options.language,
        "steps": steps,
        "held_out": metrics,
    }
    with policy.stage_output(output_path) as temporary_path:
        save_weights(
            temporary_path,
            RECOGNITION_ENCODER,
            "acoustic",
            arrays | language_model.to_arrays(),
            **metadata,
        )
    return metrics


def _compute_data_fingerprint(utterances: Sequence[Utterance], seed: int) -> str:
    """Hash the inputs, so that changed data never reuses cached features."""
    files = [Recording.from_path(path, "") for path in dict.fromkeys(u.path for u in utterances)]
    file_versions = [(file.real_path, file.size, file.modified_ns) for file in files]
    rows = [(u.span.start, u.span.end, u.text, u.speaker, u.channel, u.tier) for u in utterances]
    return compute_digest(json.dumps([seed, file_versions, rows]))[:12]


def _build_alphabet(alphabet: Alphabet, clips: Sequence[UtteranceClip]) -> Alphabet:
    """Return `alphabet` with the letters that occur in `clips`, and print them."""
    counts = Counter("".join(clip.utterance.text for clip in clips).replace(" ", ""))
    letters = sorted(counts)
    get_console().print(f"Alphabet of {len(letters)} letters: {_format_letters(letters)}")
    if rare_letters := [letter for letter in letters if counts[letter] < MIN_LETTER_COUNT]:
        get_console().print(f"Letters too rare to learn reliably: {_format_letters(rare_letters)}")
    return replace(alphabet, letters=RESERVED_LETTERS + "".join(letters))


def _format_letters(letters: Sequence[str]) -> str:
    """Join `letters` for display, with each combining mark on a dotted circle."""
    glyphs = (
        f"\u25cc{c}" if unicodedata.category(c)[0] == "M" else c
        for c in letters[:MAX_PRINTED_LETTERS]
    )
    suffix = " ..." if len(letters) > MAX_PRINTED_LETTERS else ""
    return escape_unprintable(" ".join(glyphs)) + suffix


def _split_spellable_runs(
    path: Path, lines: list[list[str]], alphabet: Alphabet
) -> list[list[str]]:
    """Split `lines` at each word that has a letter outside `alphabet`, dropping that word."""
    runs = (groupby(words, alphabet.can_spell) for words in lines)
    if not (
        sentences := [list(run) for line in runs for is_spellable, run in line if is_spellable]
    ):
        raise InputError(path, "has no words in the alphabet of the transcribed speech")
    return sentences


def _fine_tune(
    training: Sequence[UtteranceClip],
    held_out: Sequence[UtteranceClip],
    alphabet: Alphabet,
    run_directory: Path,
    options: RecognizerTrainingOptions,
) -> tuple[AcousticNetwork, list[Posteriors]]:
    """Return the fine-tuned network, and its posteriors for the held-out clips."""
    assert options.steps
    english_network, encoder = load_english_network(), load_whisper_encoder(Device(options.threads))
    statistics = english_network.standardise.statistics.numpy()
    cache = FeatureCache(run_directory / "features", options.threads, statistics, CLIPS_PER_FILE)
    clips, training_examples = [item.clip for item in training], list[CachedExample]()
    for copy_index in range(options.copies):
        training_examples += build_training_examples(
            clips, encoder, cache, copy_index, DEGRADATION_PROBABILITY if copy_index else 0
        )

    def encode_clips(group: Sequence[Clip], _: Generator) -> Iterator[RawExample]:
        return (encode_mixture(encoder, Mixture.from_clip(clip), clip.name) for clip in group)

    held_out_examples = cache.load_or_encode(
        "held-out", [item.clip for item in held_out], encode_clips
    )
    network = initialize_for_alphabet(english_network, alphabet)
    references = [item.utterance.text for item in held_out]

    def compute_metrics() -> dict[str, float]:
        hypotheses = [
            alphabet.decode_labels(greedy_search(compute_posteriors(network, example).letters))
            for example in held_out_examples
        ]
        return {
            "held-out greedy CER": compute_error_counts(
                alphabet, references, hypotheses
            ).characters.cer
        }

    schedule = Schedule(
        options.steps,
        LEARNING_RATE,
        WEIGHT_DECAY,
        options.seed,
        validation_interval=-(-options.steps // VALIDATION_COUNT),
        monitored_metric="held-out greedy CER",
        max_stale_validations=MAX_STALE_VALIDATIONS,
    )
    compute_losses = partial(
        BucketingSampler(training_examples, alphabet, english_network, options.seed).compute_losses,
        network,
    )
    train_network(
        network,
        compute_losses,
        compute_metrics,
        schedule,
        run_directory / f"{options.steps}-{options.copies}.checkpoint",
    )
    return network, [compute_posteriors(network, example) for example in held_out_examples]
