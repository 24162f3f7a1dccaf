"""Language identification from text, and the fallback to Whisper."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from speechseq.asr.hybrid import recognizer as hybrid
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.transducer.fallback import LazyWhisper, WhisperFallback
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.asr.transducer.language_id import TextLanguageIdentifier
from speechseq.asr.transducer.sentences import Sentence
from speechseq.audio.buffers import SpeechSegment
from speechseq.models.languages import PARAKEET_LANGUAGES, WHISPER_LANGUAGES
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.tokenizer import WhisperTokenizer
from tests.support.audio import make_noise
from tests.support.segments import make_timed_segment

ENGLISH_TEXT = "We would like to leave the harbour tonight."
FRENCH_TEXT = "Nous voudrions quitter le port ce soir."


@cache
def get_identifier(*languages):
    return TextLanguageIdentifier(languages or PARAKEET_LANGUAGES)


def make_sentence(text, position=0, language="und", confidence=1.0, english_score=None):
    """Return the sentence that covers the four seconds number `position` of a chunk."""
    start = 200 * position
    words = [TimedWord(f" {word}", start, start + 1, confidence) for word in text.split()]
    return Sentence(words, start, start + 200, 20 * len(words), english_score, language)


def make_segment(text, language, language_confidence=1.0):
    segment = make_timed_segment(text, 0)
    return replace(segment, language=language, language_confidence=language_confidence)


def run_fallback(sentences, alternative, *languages, translate=False):
    """Return the checked `sentences`, and the spans that Whisper received."""
    spans = []

    def recognize_chunks(chunks, threads):
        spans.extend(chunk.span for chunk in chunks if chunk)
        yield [alternative]

    whisper = SimpleNamespace(info=hybrid.ENCODER_INFO, recognize_chunks=recognize_chunks)
    (chunk,) = ENCODER_INFO.pack_chunks([SpeechSegment(0, 0, make_noise(12, 0.1))])
    fallback = WhisperFallback(
        LazyWhisper(lambda: whisper), get_identifier(*languages), len(languages) != 1, translate
    )
    return list(fallback.check_sentences(chunk, sentences)), spans


def label_texts(identifier, texts, previous=None):
    sentences, context = identifier.label_sentences([*map(make_sentence, texts)], previous)
    return [sentence.language for sentence in sentences], context


def test_listed_languages_are_those_of_whisper():
    assert sorted(WhisperTokenizer(WhisperCheckpoint()).languages) == list(WHISPER_LANGUAGES)


def test_short_answer_takes_language_of_context_and_foreign_phrase_keeps_its_own():
    texts = [ENGLISH_TEXT, "Okay.", "Un grand navire arrive déjà.", ENGLISH_TEXT, "42."]
    assert label_texts(get_identifier(), texts)[0] == ["en", "en", "fr", "en", "en"]
    _, context = label_texts(get_identifier(), [FRENCH_TEXT])
    assert (
        label_texts(get_identifier(), ["Non."], context)[0]
        == ["fr"]
        != label_texts(get_identifier(), ["Non."])[0]
    )


def test_labels_are_among_requested_languages():
    assert label_texts(get_identifier("fr"), [ENGLISH_TEXT * 50, "."])[0] == ["fr", "fr"]


@pytest.mark.parametrize(
    ("confidence", "expected"), [(0.4, ("en", "")), (0.99, ("fr", FRENCH_TEXT))]
)
def test_uncertain_foreign_text_yields_to_english_of_pass_1(confidence, expected):
    sentence = make_sentence(FRENCH_TEXT, confidence=confidence, english_score=0.85)
    (labeled,), _ = get_identifier().label_sentences([sentence], None)
    assert (labeled.language, labeled.text) == expected


@pytest.mark.parametrize(
    ("text", "language", "confidence", "english_score", "expected"),
    [
        ("Wow", "en", 0.76, 0.24, True),
        ("Wow", "en", 0.95, 0.24, False),
        ("Wow", "en", 0.76, 0.5, False),
        ("Wow", "en", 0.76, None, False),
        ("Oui", "fr", 0.76, 0.1, False),
        (ENGLISH_TEXT, "en", 0.5, 0.1, False),
    ],
)
def test_short_english_needs_one_confident_pass(
    text, language, confidence, english_score, expected
):
    assert make_sentence(text, 0, language, confidence, english_score).is_unsupported == expected


def test_confident_speech_does_not_reach_whisper():
    sentences = [make_sentence(ENGLISH_TEXT, 0, "en"), make_sentence("Hm.", 1, "en", 0.1)]
    assert run_fallback(sentences, None) == (sentences, [])


def test_english_that_pass_1_confirms_does_not_reach_whisper():
    sentences = [make_sentence(ENGLISH_TEXT, 0, "en", 0.4, english_score=0.85)]
    assert run_fallback(sentences, None) == (sentences, [])


def test_only_unconfident_sentence_is_replaced():
    before, after = make_sentence(ENGLISH_TEXT, 0, "en"), make_sentence(ENGLISH_TEXT, 2, "en")
    garbled, turkish = make_sentence("a b c d e", 1, "en", 0.3), make_segment("Merhaba.", "tr")
    assert run_fallback([before, garbled, after], turkish) == ([before, turkish, after], [(4, 8)])


@pytest.mark.parametrize(("label", "expected"), [("en", "a b c d e"), ("ru", ENGLISH_TEXT)])
def test_accented_english_stays_english(label, expected):
    accented = make_sentence("a b c d e", 0, label, 0.6)
    (result,), _ = run_fallback([accented], make_segment(ENGLISH_TEXT, "en"))
    assert (result.text, result.language) == (expected, "en")


def test_uncertain_guess_amid_confident_speech_only_flags_sentence():
    sentences = [make_sentence(ENGLISH_TEXT, 0, "en"), make_sentence("a b c d e", 1, "en", 0.3)]
    guess = make_segment("Merhaba.", "tr", 0.2)
    (_, flagged), _ = run_fallback(sentences, guess)
    assert (flagged.text, flagged.language_confidence < 0.5) == ("a b c d e", True)
    assert run_fallback(sentences[1:], guess)[0] == [flagged]
    assert run_fallback([replace(sentences[1], language="mt")], guess)[0] == [guess]


def test_drift_into_english_is_decoded_in_requested_language():
    french = make_segment(FRENCH_TEXT, "fr")
    assert run_fallback([make_sentence(ENGLISH_TEXT, 0, "fr")], french, "fr")[0] == [french]
    uncertain = [make_sentence(FRENCH_TEXT, 0, "fr", 0.3)]
    assert run_fallback(uncertain, None, "fr") == (uncertain, [])


def test_confident_text_in_related_language_reaches_whisper():
    text = "Aquesta nit voldríem sortir del port amb els nostres amics."
    catalan = make_segment(text, "ca")
    assert run_fallback([make_sentence(text, 0, "es")], catalan)[0] == [catalan]


def test_only_foreign_sentences_are_translated():
    sentences = [make_sentence(ENGLISH_TEXT, 0, "en"), make_sentence("Oui.", 1, "fr")]
    translation = make_segment("Yes.", "fr")
    assert run_fallback(sentences, translation, translate=True)[0] == [sentences[0], translation]
