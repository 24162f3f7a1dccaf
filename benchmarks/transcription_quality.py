"""Word error rates, word times and confidences of each configuration, and of transformers.

Usage: python benchmarks/transcription_quality.py SPEECH [--minutes N] [--sets ...] [--systems ...]

`--minutes` samples each set evenly. transformers runs Parakeet in float32 with greedy search; it
gets each short clip whole, and speechseq's chunks of a longer recording.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from corpora import compute_boundary_errors, print_table, read_samples, read_word_times
from references import Turns, count_errors, read_turns, sample_paths
from transformers import AutoProcessor, ParakeetForTDT
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from speechseq import Segment, Transcriber, Transcript
from speechseq.asr.neural_vad import detect_speech
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.audio.crosstalk import remove_crosstalk
from speechseq.audio.segmentation import Segmenter
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.models.parakeet.inference import ParakeetEncoder
from speechseq.models.pretrained import PARAKEET
from speechseq.models.pyannote import SegmentationModel
from speechseq.options import DECODERS

SETS = ("read", "hard", "crowd", "accent", "phone", "calls", "earnings", "european")
LONG_SETS = ("calls", "earnings")
TURN_TOLERANCE_S = 0.5


class TransformersPeer:
    def __init__(self) -> None:
        self.processor = AutoProcessor.from_pretrained(PARAKEET.name, revision=PARAKEET.revision)
        self.model = ParakeetForTDT.from_pretrained(
            PARAKEET.name, revision=PARAKEET.revision, dtype=torch.float32
        )
        warnings.filterwarnings("ignore", "Using the model-agnostic default `max_length`")
        self.speech_model = SegmentationModel(1).compute_speech_probability

    def transcribe(self, *paths: Path) -> list[Transcript]:
        return [Transcript(path, 0, [*self.recognize_recording(path)]) for path in paths]

    def recognize_recording(self, path: Path):
        if path.parent.parent.name in LONG_SETS:
            speech = detect_speech(remove_crosstalk(Segmenter(path)), self.speech_model, 1)
            inputs = (
                (chunk.channel, np.concatenate([part.samples for part in chunk.to_segments()]))
                for chunk in ENCODER_INFO.pack_chunks(speech)
            )
        else:
            inputs = [(0, read_samples(path))]
        for channel, samples in inputs:
            features = self.processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            tokens = self.model.generate(**features, return_dict_in_generate=True).sequences
            (text,) = self.processor.batch_decode(tokens, skip_special_tokens=True)
            yield Segment(0, 0, channel, "und", text, [])


def describe_details(directory: Path, transcripts: list[Transcript], turns: Turns) -> str:
    words = [(t.path, s, word) for t in transcripts for s in t.segments for word in s.words]
    predicted = f"{100 - 100 * np.mean([word.confidence for *_, word in words]):.1f}% predicted; "
    if directory.name == "read":
        spans = [(p, w.word.lower().strip('.,;:?!"'), Span(w.start, w.end)) for p, _, w in words]
        errors = compute_boundary_errors(read_word_times(directory), spans)
        return f"{predicted}{(errors <= 0.1).mean():.1%} of {errors.size} word edges within 0.1 s"
    if directory.name == "calls":
        outside_count = sum(
            not any(
                span.start - TURN_TOLERANCE_S <= word.start
                and word.end <= span.end + TURN_TOLERANCE_S
                for span, _ in turns[path][segment.channel]
            )
            for path, segment, word in words
        )
        return f"{predicted}{outside_count} of {len(words)} words outside their turns"
    foreign_count = len({path for path, segment, _ in words if segment.language != "en"})
    return f"{predicted}{foreign_count} of {len(transcripts)} files not all in English"


def memoize_encoder() -> dict:
    """Cache the encoder's outputs, which most configurations share, and return the cache."""
    encode_batch, outputs = ParakeetEncoder.encode_batch, {}

    def encode_once(encoder, log_mels):
        for log_mel in log_mels:
            if (key := log_mel.tobytes()) not in outputs:
                (outputs[key],) = encode_batch(encoder, [log_mel])
        return [outputs[log_mel.tobytes()] for log_mel in log_mels]

    ParakeetEncoder.encode_batch = encode_once
    return outputs


def main(speech: Path, minutes: float, sets: list[str], systems: list[str]) -> None:
    encoder_outputs = memoize_encoder()
    transcribers = {name: SYSTEMS[name]() for name in systems}
    rows = {name: [] for name in ["Words", *systems]}
    for set_name in sets:
        turns = read_turns(directory := speech.resolve() / set_name)
        paths = sample_paths(list(turns), minutes)
        normalize = BasicTextNormalizer() if set_name == "european" else EnglishTextNormalizer()
        for name, transcriber in transcribers.items():
            if set_name == "european" and name in DECODERS:
                rows[name].append("")
                continue
            transcripts = list(transcriber.transcribe(*paths))
            error_count, word_count = count_errors(transcripts, turns, normalize)
            rows[name].append(f"{100 * error_count / word_count:.2f}")
            details = (
                "" if name == "transformers" else describe_details(directory, transcripts, turns)
            )
            print(f"{set_name}, {name}: {error_count} of {word_count} wrong; {details}", flush=True)
        rows["Words"].append(word_count)
        encoder_outputs.clear()
    print_table(["WER, %", *sets], ([name, *cells] for name, cells in rows.items()))


SYSTEMS = {
    "default": Transcriber,
    **{name: partial(Transcriber, decoder=name) for name in DECODERS},
    "accurate": partial(Transcriber, accurate=True),
    "whisper-small": partial(Transcriber, model="openai/whisper-small"),
    "transformers": TransformersPeer,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("speech", type=Path)
    parser.add_argument("--minutes", type=float, default=np.inf)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    main(**vars(parser.parse_args()))
