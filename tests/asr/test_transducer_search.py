"""The transducer's search and chunk decoding, with a scripted decoder step."""

from types import SimpleNamespace

import numpy as np
import pytest

from speechseq.asr.ctc.posteriors import DecodedWord
from speechseq.asr.hotword_trie import HotwordTrie
from speechseq.asr.hybrid.first_pass import FirstPassResult
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.transducer.decoding import (
    ChunkDecoder,
    ContextChunk,
    EncodedChunk,
    attach_context,
)
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.asr.transducer.search import MAX_TOKENS_PER_FRAME, TransducerSearch
from speechseq.asr.transducer.words import join_words
from speechseq.audio.buffers import SpeechSegment
from speechseq.runtime.base import InputSpec
from tests.support.audio import make_noise

TEXTS = [" quick", " Kwik", "pay", " pay", "ment", " now", " Now", " 3", ""]
FRAME_SIZE = len(TEXTS) + 2  # the token logits, and those of the durations 0 and 1
UNSURE_FRAME = {" now": 0, " Now": -0.1, "": -0.2}


class ScriptedStep:
    """A decoder step whose logits are the encoder frame itself."""

    signature = SimpleNamespace(
        inputs=[InputSpec("hidden", (1, 2, 1)), InputSpec("encoded", (2, FRAME_SIZE))]
    )

    def run(self, tokens, hidden, cell, encoded):
        return {"logits": encoded, "hidden": hidden, "cell": cell}


def make_frames(*frames, duration=1):
    """Each frame is a token's text, or maps texts to logits. Other tokens have the logit -30."""
    logits = np.full((len(frames), FRAME_SIZE), -30, np.float32)
    logits[:, len(TEXTS) + duration] = 0
    for row, frame in zip(logits, frames, strict=True):
        for text, logit in ({frame: 0} if isinstance(frame, str) else frame).items():
            row[TEXTS.index(text)] = logit
    return logits


def create_search(*hotwords):
    tokenizer = SimpleNamespace(encode_text=lambda _: [1, 2], decode_token=TEXTS.__getitem__)
    trie = HotwordTrie(hotwords, tokenizer, 1, 10)
    return TransducerSearch(ScriptedStep(), [0, 1], TEXTS, np.zeros(len(TEXTS)), trie)


def decode_text(search, frames):
    (emissions,) = search.decode_chunks([frames])
    return "".join(word.text for word in join_words(emissions, TEXTS)).strip()


def decode_items(encode, *items):
    """Return the words of each `ContextChunk`. `encode` maps a chunk with context to its rows."""

    def encode_batch(batch):
        return [
            EncodedChunk(
                chunk,
                encode(chunk.prepend_chunk(context) if context else chunk),
                None,
                context.frame_count if context else 0,
            )
            for chunk, context in batch
        ]

    return ChunkDecoder(encode_batch, create_search()).decode_batch(encode_batch(items))


def make_chunk(start_s, duration_s, channel=0, speech_probability=1.0):
    segment = SpeechSegment(
        channel, int(start_s * 16_000), make_noise(duration_s, 0.1), speech_probability
    )
    (chunk,) = ENCODER_INFO.pack_chunks([segment])
    return chunk


@pytest.mark.parametrize(
    ("regret", "following", "expected"),
    [
        (3, " now", "Kwikpay now"),
        (3, "", "Kwikpay"),
        (4, " now", "quick pay now"),  # the regret of 8 exceeds the bonus of 7
        (3, "ment", "quick payment"),  # a prefix of a longer word earns nothing
    ],
)
def test_hotword_wins_if_complete_and_its_bonus_exceeds_its_regret(regret, following, expected):
    frames = make_frames(
        {" quick": 0, " Kwik": -regret}, "", {" pay": 0, "pay": -regret}, following
    )
    assert decode_text(create_search("Kwikpay"), frames) == expected
    assert decode_text(create_search(), frames).startswith("quick pay")


def test_hotword_search_keeps_uncertain_speech():
    """A search over probabilities would prefer blanks here, if the tokens were less certain."""
    frames = make_frames(*[UNSURE_FRAME, "", ""] * 30)
    assert decode_text(create_search("Kwikpay"), frames).split() == ["now"] * 30


def test_repeated_digits_are_kept_and_loop_is_written_once():
    assert decode_text(create_search(), make_frames(*[" 3", "", ""] * 6)) == "3 3 3 3 3 3"
    assert decode_text(create_search(), make_frames(" Now", "", *[" now"] * 5)) == "Now"
    looping = make_frames(" 3", duration=0)
    assert len(create_search().decode_chunks([looping])[0]) == MAX_TOKENS_PER_FRAME
    assert decode_text(create_search(), looping) == "3"


def test_skipped_speech_is_decoded_again_at_its_own_time():
    def encode_chunk(chunk):
        if chunk.frame_count == 200:
            return make_frames(*[""] * 9, " quick", *[""] * 30, " now", *[""] * 9)
        assert (chunk.span.start, chunk.frame_count) == (0.8, 120)
        return make_frames(*[""] * 5, " pay", *[""] * 24)

    (words,) = decode_items(encode_chunk, ContextChunk(make_chunk(0, 4)))
    assert [word[:2] for word in words] == [(" quick", 36), (" pay", 60), (" now", 160)]


@pytest.mark.parametrize(
    ("speech_probability", "frame", "word_count"),
    [(0.8, UNSURE_FRAME, 0), (0.99, UNSURE_FRAME, 1), (0.8, " now", 1)],
)
def test_word_is_dropped_only_if_vad_and_model_are_unsure(speech_probability, frame, word_count):
    chunk = make_chunk(0, 0.8, 0, speech_probability)
    (words,) = decode_items(lambda _: make_frames(frame, *[""] * 9), ContextChunk(chunk))
    assert len(words) == word_count


@pytest.mark.parametrize(("level", "expected"), [(0.005, [" pay"]), (0.05, [" now", " pay"])])
def test_confident_word_is_dropped_from_faint_doubtful_segment(level, expected):
    doubtful = SpeechSegment(0, 0, make_noise(0.8, level), 0.9)
    (chunk,) = ENCODER_INFO.pack_chunks([doubtful, SpeechSegment(0, 64_000, make_noise(0.8, 0.1))])
    frames = make_frames(" now", *[""] * 13, " pay", *[""] * 5)
    (words,) = decode_items(lambda _: frames, ContextChunk(chunk))
    assert [word.text for word in words] == expected


def test_pass_1_does_not_restore_doubtful_segment_without_words():
    segments = [
        SpeechSegment(0, 64_000 * i, make_noise(0.8, 0.1), p) for i, p in enumerate([0.9, 0.9, 1])
    ]
    (chunk,) = ENCODER_INFO.pack_chunks(segments)
    words = [DecodedWord(text, 40 * i, 40 * i + 30, 0, 0) for i, text in enumerate("abc")]
    result = FirstPassResult(None, words, np.ones(3), np.ones(120, bool))
    masked = EncodedChunk(chunk, None, result, 0).mask_noise([TimedWord(" b", 44, 60, 1)])
    assert [word.text for word in masked.first_pass.words] == ["b", "c"]
    assert masked.is_speech.tolist() == [False] * 40 + [True] * 80


def test_context_decides_case_and_its_words_are_not_repeated():
    def encode_chunk(chunk):
        has_context = chunk.frame_count > 40
        context = [*[""] * 18, " pay", ""] if has_context else []
        return make_frames(*context, "", " now" if has_context else " Now", *[""] * 8)

    _, *items = attach_context([make_chunk(0, 4), make_chunk(4, 0.8), make_chunk(9, 0.8)])
    results = decode_items(encode_chunk, *items)
    assert [[word[:2] for word in words] for words in results] == [[(" now", 4)], [(" Now", 4)]]


def test_word_across_edge_of_context_starts_with_chunk():
    frames = make_frames(*[""] * 19, " Kwik", "pay", "ment", *[""] * 15, " now", *[""] * 12)
    _, item = attach_context([make_chunk(0, 4), make_chunk(4, 2.4)])
    (words,) = decode_items(lambda _: frames, item)
    assert [word[:3] for word in words] == [(" Kwikpayment", 0, 8), (" now", 68, 72)]


def test_context_stays_within_channel_and_recording():
    chunks = [make_chunk(0, 4), make_chunk(4, 4, 1), make_chunk(4, 4), None, make_chunk(8, 4)]
    spans = [item and item.context and item.context.span for item in attach_context(chunks)]
    assert spans == [None, None, (2.4, 4), None, None]
