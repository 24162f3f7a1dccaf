"""A stub for the `recognize` stage."""

import shutil
from pathlib import Path

from speechseq.core.transcript import Transcript
from speechseq.pipeline.records import RecognizedRecording, format_job
from speechseq.pipeline.stages.recognize import RecognizeStage
from tests.support.segments import make_word_segments

RECOGNIZED_TEXT = "the storm came early in the morning and the keeper lit the lamp"


def stub_recognition(monkeypatch, transcribe):
    """Replace the recognizer with `transcribe`, which maps a `Recording` to its `Transcript`."""

    def process_records(stage, models, records, report, threads):
        for record in records:
            recording = record.recording.with_digest()
            job = format_job(record, stage.fingerprint)
            yield RecognizedRecording(recording, transcribe(recording), job)

    monkeypatch.setattr(RecognizeStage, "load_models", lambda *_: None)
    monkeypatch.setattr(RecognizeStage, "process_records", process_records)


def create_stubbed_recording(monkeypatch):
    """Create `tapes/box/t.opus` in the workspace, and stub recognition with `RECOGNIZED_TEXT`.

    Returns a list that collects the file names of the recognized recordings.
    """
    names = []

    def transcribe(recording):
        names.append(recording.path.name)
        return Transcript(recording.path, 13, make_word_segments(RECOGNIZED_TEXT))

    stub_recognition(monkeypatch, transcribe)
    Path("tapes/box").mkdir(parents=True)
    shutil.copyfile("corpus/storm.opus", "tapes/box/t.opus")
    return names
