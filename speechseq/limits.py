"""Limits on input sizes. Each is far above what real recordings and transcripts need."""

MAX_CHANNELS = 64
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 2_000, 1_536_000
MAX_STALL_S = 60  # the timeout for the next block of audio from a decoder
MAX_QUERY_S = 60.0  # including silence
MAX_QUERY_SPEECH_S = 30.0
MAX_PHRASE_TERMS = 64  # words of a text query, or characters in a script without spaces
MAX_TOP = 100_000
MAX_TERMS = 10_000  # for `count` in term discovery
MAX_TERM_MIN_LENGTH_S = 1.5  # for `min_length` in term discovery
MAX_LINE_CHARACTERS = 10_000_000
MAX_RECORD_CHARACTERS = 500_000_000  # a JSON line that describes a whole recording
