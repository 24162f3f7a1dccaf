"""The JSON form of a transcript."""

import json

from speechseq.core.transcript import Transcript

STORED = (
    '{"path": "a.wav", "duration": 9.0, "segments": [{"start": 1.0, "end": 3.0, "channel": 1, '
    '"language": "en", "text": "Hi.", "words": [{"word": "Hi", "start": 1.5, "end": 2.0, '
    '"confidence": 0.5}], "language_confidence": 0.75, "speaker": "Ana"}], "disagreements": '
    '[{"start": 4.0, "end": 5.0, "channel": 0, "written": "ferry", "heard": "very"}]}'
)


def test_round_trip_keeps_keys_and_their_order():
    transcript = Transcript.from_dict(json.loads(STORED))
    assert (transcript.segments[0].channel, transcript.segments[0].speaker) == (1, "Ana")
    assert json.dumps(transcript.to_dict()) == STORED
