"""A small index with edge cases, for the tests of `serve`."""

import os
import shutil
from pathlib import Path

import numpy as np

import speechseq
from speechseq import Segment, Transcript, Word
from tests.support.audio import DEMO, load_speech, make_noise, save_audio, stack_channels

MARKUP = "<img src=x onerror=alert(1)>"
NON_UTF8_NAME = os.fsdecode(b"caf\xe9 " + MARKUP.encode() + b".opus")  # also contains HTML
JUMP_S = 3 * 3600  # the timestamp gap between the two sentences of long.mka
STORM_S = JUMP_S + len(load_speech("garden")) / 16_000  # the start of its second sentence
LIGHTHOUSE_SPANS = {"harbour": (1.8, 2.45), "storm": (4.55, 5.2)}


def make_segment(text, start, end):
    """Return a segment whose words have equal durations."""
    edges = np.linspace(start, end, len(text.split()) + 1).tolist()
    words = [Word(*word, 0.9) for word in zip(text.split(), edges, edges[1:], strict=False)]
    return Segment(start, end, 0, "en", text, words)


def make_archive(directory: Path) -> speechseq.Index:
    """Create `corpus`, `texts` and `index` under `directory`, and return the index."""
    corpus, transcripts = directory / "corpus", directory / "texts"
    corpus.mkdir()
    transcripts.mkdir()
    for name, file_name in [("harbour", "harbour.opus"), ("letter", NON_UTF8_NAME)]:
        shutil.copyfile(DEMO / f"corpus/{name}.opus", corpus / file_name)
    call = stack_channels(load_speech("market"), load_speech("school"))
    save_audio(corpus / "call.wav", call, "pcm_mulaw", 8000)
    samples = np.concatenate([load_speech("garden"), load_speech("storm"), make_noise(20, 1e-4)])
    save_audio(corpus / "long.mka", samples, "flac", jump=(STORM_S - JUMP_S, JUMP_S))
    harbour = [
        make_segment("My grandfather kept the", 0.4, 1.8),
        make_segment("lighthouse", 1.8, 2.45),
        make_segment(f"for {MARKUP} years.", 2.45, 3.5),
    ]
    long = [make_segment(f"Line number {n} of many.", 5 * n, 5 * n + 4) for n in range(JUMP_S // 5)]
    long += [make_segment(f"Late{n} words here.", STORM_S + n, STORM_S + n + 1) for n in range(25)]
    for name, segments in [("harbour", harbour), ("long", long)]:
        Transcript(Path(name), segments[-1].end, segments).save(transcripts / f"{name}.json")
    index = speechseq.Index(directory / "index", threads=1)
    assert not index.add(corpus, transcripts=transcripts).failures
    return index
