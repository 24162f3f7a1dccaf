"""Extract utterances from their recordings as clips, and split them for training and validation."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechseq.audio.channels import select_distinct_channels
from speechseq.audio.decoding.reader import read_span
from speechseq.audio.vad import compute_band_powers
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import ENCODER_HOP, MEL_HOP, Span, to_samples, to_seconds
from speechseq.errors import CorruptAudioError, InputError, SpeechseqError
from speechseq.filesystem.paths import path_exists
from speechseq.formats.datasets import Utterance
from speechseq.progress import escape_unprintable, iter_with_progress
from speechseq.training.custom_asr.filtering import RejectedUtterances
from speechseq.training.data.corpus import Clip, save_samples
from speechseq.training.data.forced_alignment import AlignedWord

MAX_DURATION_S = 26.0  # must fit the encoder's 30 s input after speed perturbation
MIN_DURATION_S = 0.2
HELD_OUT_FRACTION, MAX_HELD_OUT_S = 0.1, 600.0
MIN_TEXTS = MIN_SPEAKERS = 5
MAX_LETTERS_PER_ENCODER_FRAME = 0.8


class UtteranceClip(NamedTuple):
    clip: Clip  # has a single `AlignedWord` with the whole text
    utterance: Utterance
    duration_s: float


def extract_clips(
    utterances: Sequence[Utterance], directory: Path, rejected: RejectedUtterances
) -> list[UtteranceClip]:
    """Cache each utterance's audio in `directory`, adding unusable utterances to `rejected`."""
    clips = []
    for index, utterance in enumerate(iter_with_progress(utterances, "Reading", len(utterances))):
        path = directory / f"{index}.npy"
        try:
            if not path_exists(path):
                save_samples(path, _read_utterance(utterance))
        except CorruptAudioError:
            rejected["in corrupt audio or past the end of the recording"].append(utterance)
            continue
        except InputError as error:
            rejected[f"whose recording is unreadable ({escape_unprintable(error.cause)})"].append(
                utterance
            )
            continue
        samples = np.load(path)
        if len(samples) > to_samples(MAX_DURATION_S):
            rejected[f"longer than {MAX_DURATION_S:.0f} s (split them)"].append(utterance)
        elif len(samples) < to_samples(MIN_DURATION_S) or not np.ptp(samples.astype(int)):
            rejected["that are silent, too short or past the end of the recording"].append(
                utterance
            )
        elif len(utterance.text) > MAX_LETTERS_PER_ENCODER_FRAME * len(samples) / ENCODER_HOP:
            rejected["with too much text for their duration"].append(utterance)
        else:
            word = AlignedWord(utterance.text, [], [0, len(samples) // MEL_HOP], is_oov=True)
            clip = Clip(str(index), [word], path)
            clips.append(UtteranceClip(clip, utterance, to_seconds(len(samples))))
    return clips


def _read_utterance(utterance: Utterance) -> FloatArray:
    def raise_error(error: InputError) -> None:
        raise error

    start, end = utterance.span
    samples = read_span(
        utterance.path, Span(start, min(end, start + MAX_DURATION_S + 1)), raise_error
    )
    channel = utterance.channel
    if len(samples) == 1 or samples.shape[1] < to_samples(MIN_DURATION_S):
        channel = 0
    elif channel is None:
        channel = select_distinct_channels(compute_band_powers(samples))[0]
    elif channel >= len(samples):
        raise InputError(
            utterance.path, f"has no channel {channel}; channels are 0 to {len(samples) - 1}"
        )
    return np.asarray(samples[channel], np.float32)


def split_clips(
    clips: Sequence[UtteranceClip], seed: int
) -> tuple[list[UtteranceClip], list[UtteranceClip]]:
    """Return the training clips and the held-out clips.

    The split is by speaker if there are at least `MIN_SPEAKERS`, and otherwise by text.
    """
    is_by_speaker = len({clip.utterance.speaker for clip in clips} - {""}) >= MIN_SPEAKERS
    groups = [
        clip.utterance.speaker if is_by_speaker and clip.utterance.speaker else clip.utterance.text
        for clip in clips
    ]
    durations_s = defaultdict[str, float](float)
    for group, clip in zip(groups, clips, strict=True):
        durations_s[group] += clip.duration_s
    if len(durations_s) < MIN_TEXTS:
        raise SpeechseqError(
            f"only {len(durations_s)} different utterances can be used; training needs at least "
            f"{MIN_TEXTS}, and ten minutes of speech for a useful model"
        )
    target_s = min(MAX_HELD_OUT_S, HELD_OUT_FRACTION * sum(durations_s.values()))
    held_out_groups, total_s = set(), 0.0
    for group in np.random.default_rng(seed).permutation(np.array(list(durations_s), object)):
        if total_s < target_s and total_s + durations_s[group] <= 2 * target_s:
            held_out_groups.add(group)
            total_s += durations_s[group]
    held_out_groups = held_out_groups or {min(durations_s, key=durations_s.__getitem__)}
    pairs = list(zip(groups, clips, strict=True))
    return [clip for group, clip in pairs if group not in held_out_groups], [
        clip for group, clip in pairs if group in held_out_groups
    ]
