"""Synthesize the demo corpus with Piper voices. Requires `pip install piper-tts`.

Usage: python pipelines/recipes/demo_corpus.py speechseq/demo
"""

import sys
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "john": "en/en_US/john/medium/en_US-john-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
}
CORPUS = {
    "harbour": (
        "ljspeech",
        "My grandfather kept the lighthouse for thirty years.",
        "Every evening he climbed the stairs and cleaned the glass.",
    ),
    "storm": (
        "john",
        "The storm came early in the morning.",
        "We could not see the lighthouse until the rain had stopped.",
    ),
    "market": (
        "ljspeech",
        "On market days the village was full of people.",
        "They sold bread and cheese beside the river.",
    ),
    "school": (
        "john",
        "The children walked to school across the mountain.",
        "In winter the teacher came to the village instead.",
    ),
    "letter": (
        "ljspeech",
        "She wrote a letter to her brother every month.",
        "It always had a picture of the lighthouse on the back.",
    ),
    "garden": (
        "john",
        "There was a small garden behind the station.",
        "Nobody remembers who planted the apple trees.",
    ),
}
TRIPS = {
    "arrive": ("ljspeech", "Arrive in Taipei on November second."),
    "leave": ("ljspeech", "Leave Taipei on November second."),
}
QUERY_VOICE = "cori"
QUERIES = ("lighthouse", "village", "umbrella")
PIPER_SAMPLE_RATE = 22_050
PAUSE = np.zeros(round(0.6 * PIPER_SAMPLE_RATE))


def load_voice(name: str) -> PiperVoice:
    model_path, _ = (
        hf_hub_download("rhasspy/piper-voices", VOICES[name] + suffix)
        for suffix in (".onnx", ".onnx.json")
    )
    return PiperVoice.load(model_path)


def synthesize_to_file(voice: PiperVoice, text: str, path: Path) -> None:
    chunks = voice.synthesize(text)
    save_opus([part for chunk in chunks for part in (0.7 * chunk.audio_float_array, PAUSE)], path)


def save_opus(waveforms: list[np.ndarray], path: Path) -> None:
    """Write `waveforms`, concatenated after a leading pause, as 16 kHz Opus."""
    samples = np.concatenate([PAUSE, *waveforms], dtype=np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = PIPER_SAMPLE_RATE
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libopus", rate=16_000, layout="mono")
        stream.bit_rate = 24_000
        container.mux([*stream.encode(frame), *stream.encode(None)])


def main(output_directory: Path) -> None:
    voices = {name: load_voice(name) for name in VOICES}
    text_rows, query_rows = ["path\ttext\n"], ["path\tword\n"]
    for name, (voice, *sentences) in CORPUS.items():
        synthesize_to_file(
            voices[voice], " ".join(sentences), output_directory / f"corpus/{name}.opus"
        )
        text_rows.append(f"corpus/{name}.opus\t{' '.join(sentences)}\n")
    for word in QUERIES:
        synthesize_to_file(
            voices[QUERY_VOICE], f"{word}.", output_directory / f"queries/{word}.opus"
        )
        query_rows.append(f"queries/{word}.opus\t{word}\n")
    for name, (voice, sentence) in TRIPS.items():
        synthesize_to_file(voices[voice], sentence, output_directory / f"trips/{name}.opus")
    (output_directory / "text.tsv").write_text("".join(text_rows))
    (output_directory / "queries.tsv").write_text("".join(query_rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
