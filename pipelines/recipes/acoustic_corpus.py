"""Build the corpus of the FastConformer's acoustic model: read speech and turns of real calls.

Usage: acoustic_corpus.py SPEECH HARPER_VALLEY OUTPUT

SPEECH holds the set `train` and `calls/train.jsonl`. HARPER_VALLEY is the `data` directory of the
Gridspace-Stanford Harper Valley corpus. Encoding dominates the training time, so the corpus takes
the clips with the most new words per second, up to a duration for each source.
"""

import heapq
import json
import random
import re
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import soundfile

from speechseq.formats.datasets import read_labels
from speechseq.training.data.corpus import is_held_out

TRAINING_MINUTES = {"books": 135, "cv": 25, "so": 12, "hv": 32}
HELD_OUT_MINUTES = {"books": 10, "cv": 4, "so": 2, "hv": 6}
CALL_COUNT = 500
TURN_MARGIN_S = 0.2
SPEAKER_PENALTY = 0.01  # per selected clip, so that every speaker contributes


class Candidate(NamedTuple):
    name: str
    text: str
    duration_s: float
    path: Path
    start_s: float | None = None  # of a turn within `path`


def list_read_clips(directory: Path) -> Iterator[Candidate]:
    for path, text in ((label.path, label.text) for label in read_labels(directory / "text.tsv")):
        yield Candidate(path.stem, text, soundfile.info(path).duration, path)


def list_turns(data_directory: Path, call_id: str) -> Iterator[Candidate]:
    """Yield the turns without markup. A turn that is louder on the other side is omitted."""
    metadata = json.loads((data_directory / f"metadata/{call_id}.json").read_bytes())
    paths = {side: data_directory / f"audio/{side}/{call_id}.wav" for side in ("agent", "caller")}
    audio = {side: soundfile.read(path, dtype="float32") for side, path in paths.items()}
    for turn in json.loads((data_directory / f"transcript/{call_id}.json").read_bytes()):
        side, text = turn["speaker_role"], turn["human_transcript"]
        start_s = max(0, turn["start_ms"] / 1000 - TURN_MARGIN_S)
        duration_s = turn["duration_ms"] / 1000 + 2 * TURN_MARGIN_S
        energies = {
            name: (samples[int(start_s * rate) :][: int(duration_s * rate)] ** 2).sum()
            for name, (samples, rate) in audio.items()
        }
        if re.fullmatch(r"[a-z' ]+", text) and energies[side] == max(energies.values()) > 0:
            name = f"hv{metadata[side]['speaker_id']}-{call_id}-{turn['index']}"
            yield Candidate(name, text, duration_s, paths[side], start_s)


def select_diverse(candidates: list[Candidate], minutes: float) -> Iterator[Candidate]:
    """Greedily select by gain. Gains only fall, so a stale one is an upper bound."""
    word_counts, speaker_counts = Counter[str](), Counter[str]()

    def get_speaker(item: Candidate) -> str:
        return item.name.partition("-")[0]

    def compute_gain(item: Candidate) -> float:
        novelty = sum((1 + word_counts[word]) ** -0.5 for word in set(item.text.split()))
        return novelty / item.duration_s / (1 + SPEAKER_PENALTY * speaker_counts[get_speaker(item)])

    heap = sorted((-compute_gain(item), index) for index, item in enumerate(candidates))
    while heap and minutes > 0:
        _, index = heapq.heappop(heap)
        if heap and (gain := compute_gain(candidates[index])) < -heap[0][0]:
            heapq.heappush(heap, (-gain, index))
            continue
        yield (item := candidates[index])
        word_counts.update(item.text.split())
        speaker_counts[get_speaker(item)] += 1
        minutes -= item.duration_s / 60


def select_random(candidates: list[Candidate], minutes: float) -> Iterator[Candidate]:
    for item in random.Random(0).sample(candidates, len(candidates)):
        if (minutes := minutes - item.duration_s / 60) < 0:
            return
        yield item


def write_clip(item: Candidate, output_directory: Path) -> str:
    """Copy the audio of `item`, and return its file name."""
    name = item.name + item.path.suffix
    if item.start_s is None:
        shutil.copyfile(item.path, output_directory / name)
    else:
        rate = soundfile.info(item.path).samplerate
        samples, _ = soundfile.read(
            item.path, int(item.duration_s * rate), int(item.start_s * rate)
        )
        soundfile.write(output_directory / name, samples, rate)
    return name


def main(speech_directory: Path, calls_directory: Path, output_directory: Path) -> None:
    candidates = list(list_read_clips(speech_directory / "train"))
    for line in (speech_directory / "calls/train.jsonl").read_text().splitlines()[:CALL_COUNT]:
        candidates += list_turns(calls_directory, json.loads(line)["id"])
    groups = defaultdict(list)
    for item in candidates:
        source = item.name[:2] if item.name[0].isalpha() else "books"
        groups[source, is_held_out(item.name)].append(item)
    output_directory.mkdir(parents=True)
    rows = ["path\ttext"]
    for source, minutes in TRAINING_MINUTES.items():
        selection = [
            *select_diverse(groups[source, False], minutes),
            *select_random(groups[source, True], HELD_OUT_MINUTES[source]),
        ]
        rows += (f"{write_clip(item, output_directory)}\t{item.text}" for item in selection)
        print(f"{source}: {len(selection)} clips")
    (output_directory / "text.tsv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
