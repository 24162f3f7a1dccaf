"""The default recognizer: Parakeet's transducer, checked by pass 1, with Whisper as a fallback."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from speechseq.asr.base import ChunkStream, Recognizer, RecognizerInfo
from speechseq.asr.model_selection import select_whisper_model
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.asr.transducer.single_pass import ParakeetHybridRecognizer, create_parakeet_models
from speechseq.asr.whisper.recognizer import (
    ACOUSTIC_OPTIONS,
    LANGUAGE_HINT,
    WHISPER_OPTIONS,
    JointRecognizer,
    ShortWindowRecognizer,
    WhisperRecognizer,
)
from speechseq.core.arrays import FloatArray
from speechseq.core.transcript import Segment
from speechseq.errors import OptionError
from speechseq.models.languages import PARAKEET_LANGUAGES, WHISPER_LANGUAGES
from speechseq.models.parakeet.checkpoint import is_parakeet, resolve_parakeet_checkpoint
from speechseq.models.pretrained import PARAKEET
from speechseq.options import DecoderName
lazy from speechseq.asr.chunking import AudioChunk
lazy from speechseq.asr.hotword_correction import HotwordCorrector
lazy from speechseq.asr.hotword_trie import HotwordTrie
lazy from speechseq.asr.transducer.decoding import (
    ChunkDecoder,
    ContextChunk,
    EncodedChunk,
    attach_context,
)
lazy from speechseq.asr.transducer.fallback import MIN_SUSPECT_FRAMES, LazyWhisper, WhisperFallback
lazy from speechseq.asr.transducer.frontend import ParakeetFrontend
lazy from speechseq.asr.transducer.language_id import TextLanguageIdentifier
lazy from speechseq.asr.transducer.refinement import SentenceRefiner
lazy from speechseq.asr.transducer.search import TransducerSearch
lazy from speechseq.asr.transducer.second_opinion import SecondOpinion
lazy from speechseq.asr.transducer.sentences import Sentence, split_sentences
lazy from speechseq.asr.transducer.words import create_script_bias
lazy from speechseq.asr.word_lists import UserVocabulary
lazy from speechseq.models.parakeet.inference import DECODER_BATCH_SIZE, create_decoder_session
lazy from speechseq.models.parakeet.tokenizer import ParakeetTokenizer
lazy from speechseq.parallel import open_thread_pool
lazy from speechseq.progress import escape_unprintable
lazy from speechseq.runtime.device import Device

# Tuned on 60 training clips with rare words. Larger values write hotwords in accented speech.
HOTWORD_LETTER_BONUS, MAX_HOTWORD_BONUS = 1.0, 10.0

type DecodedChunk = tuple[EncodedChunk, list[Sentence]]


class TransducerRecognizer(Recognizer):
    """Parakeet TDT for its 25 languages, and Whisper for speech in any other."""

    def __init__(self, options: RecognitionOptions, threads: int) -> None:
        self.info, self._options, self._threads = self.get_info(options), options, threads
        vocabulary = UserVocabulary.from_options(options)
        device = Device.from_name(options.device, threads)
        languages = [code for code in options.languages if code in PARAKEET_LANGUAGES]
        with ThreadPoolExecutor(1) as executor:  # the classifier loads while the networks do
            identifier = executor.submit(TextLanguageIdentifier, languages or PARAKEET_LANGUAGES)
            self._frontend = frontend = ParakeetFrontend(options, vocabulary, device)
            tokenizer = ParakeetTokenizer(frontend.checkpoint, frontend.config.vocabulary_size)
            search = TransducerSearch(
                create_decoder_session(frontend.checkpoint, frontend.config, device),
                frontend.config.durations,
                tokenizer.token_texts,
                create_script_bias(tokenizer.token_texts, languages),
                HotwordTrie(
                    vocabulary.hotwords, tokenizer, HOTWORD_LETTER_BONUS, MAX_HOTWORD_BONUS
                ),
            )
        self.speech_model = frontend.speech_model
        self._decoder = ChunkDecoder(frontend.encode_batch, search)
        self._identifier = identifier.result()
        whisper = LazyWhisper(partial(_load_whisper, options, threads))
        has_choice = len(options.languages) != 1
        self._fallback = WhisperFallback(whisper, self._identifier, has_choice, options.translate)
        load_second = partial(
            _load_whisper, replace(options, translate=False), threads, ShortWindowRecognizer
        )
        lexicon = frontend.first_pass and frontend.first_pass.pronunciations
        self._refiner = SentenceRefiner(
            frontend.first_pass,
            HotwordCorrector(vocabulary.hotwords, lexicon)
            if lexicon and vocabulary.hotwords
            else None,
            SecondOpinion(LazyWhisper(load_second)) if options.accurate else None,
        )

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        return is_parakeet(options.model)

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        # The fallback supplies the other languages, but at least one must be the transducer's.
        has_own_language = not set(PARAKEET_LANGUAGES).isdisjoint(options.languages)
        info = replace(
            ENCODER_INFO,
            options=WHISPER_OPTIONS,
            languages=WHISPER_LANGUAGES if has_own_language else PARAKEET_LANGUAGES,
            option_hints=LANGUAGE_HINT if has_own_language else {"--language": "omit --model"},
        )
        if options.model != PARAKEET.name:
            hint = "it has no acoustic model trained on its encoder"
            return replace(info, name=escape_unprintable(options.model), hint=hint)
        hint = "that decoder goes with --passes 1"
        return replace(info, options=WHISPER_OPTIONS | ACOUSTIC_OPTIONS, hint=hint)

    @classmethod
    def get_fingerprint_fields(cls, options: RecognitionOptions) -> dict[str, object]:
        return {
            "decoder": "transducer",
            "accurate": options.accurate,
            "model": resolve_parakeet_checkpoint(options.model).cache_key,
            "weights": options.weights and Path(options.weights),
        }

    def recognize_chunks(self, chunks: ChunkStream, threads: int) -> Iterator[list[Segment]]:
        with open_thread_pool(threads) as pool:
            inputs = _batch_items(attach_context(chunks), self._frontend.encoder.batch_size)
            encoded = chain.from_iterable(pool.map(self._encode_batch, inputs, tasks_per_thread=2))
            batches = pool.map(
                self._decode_batch, _batch_items(encoded, DECODER_BATCH_SIZE), tasks_per_thread=1
            )
            yield from pool.map(
                lambda item: self._finish_chunk(*item) if item else [],
                self._label_languages(chain.from_iterable(batches)),
            )

    def with_decoder(self, decoder: DecoderName) -> Recognizer:
        if not self._frontend.first_pass:
            raise OptionError(f"{self.info.name} has no pass 1, got decoder={decoder!r}")
        models = create_parakeet_models(self._frontend)
        return ParakeetHybridRecognizer(self._options, self._threads, models).with_decoder(decoder)

    def _encode_batch(self, batch: list[ContextChunk | None]) -> list[EncodedChunk | None]:
        results = iter(self._frontend.encode_batch([item for item in batch if item]))
        return [item and next(results) for item in batch]

    def _decode_batch(self, batch: list[EncodedChunk | None]) -> list[DecodedChunk | None]:
        results = iter(self._decoder.decode_batch([item for item in batch if item]))

        def split_words(encoded: EncodedChunk) -> DecodedChunk:
            encoded = encoded.mask_noise(words := next(results))
            return encoded, split_sentences(encoded, words)

        return [item and split_words(item) for item in batch]

    def _label_languages(
        self, items: Iterable[DecodedChunk | None]
    ) -> Iterator[DecodedChunk | None]:
        contexts: dict[int, FloatArray] = {}  # by channel
        for item in items:
            if item is None:
                contexts.clear()
                yield None
                continue
            encoded, sentences = item
            sentences, contexts[encoded.chunk.channel] = self._identifier.label_sentences(
                sentences, contexts.get(encoded.chunk.channel)
            )
            yield encoded, sentences

    def _finish_chunk(self, encoded: EncodedChunk, sentences: list[Sentence]) -> list[Segment]:
        segments: list[Segment] = []
        sentences = [self._decode_if_foreign(encoded.chunk, item, sentences) for item in sentences]
        checked = list(self._fallback.check_sentences(encoded.chunk, sentences))
        if all(isinstance(item, Sentence) and item.is_unsupported for item in checked):
            return []
        for _, group in groupby(checked, type):
            items = list(group)
            kept = (item for item in items if isinstance(item, Sentence))
            segments += self._refiner.build_segments(encoded, kept)
            segments += (item for item in items if isinstance(item, Segment))
        return segments

    def _decode_if_foreign(
        self, chunk: AudioChunk, sentence: Sentence, sentences: list[Sentence]
    ) -> Sentence:
        """Decode a sentence in the chunk's minority language alone: its neighbors distort it."""
        counts = (
            item.speech_frame_count for item in sentences if item.language == sentence.language
        )
        is_majority = 2 * sum(counts) >= sum(item.speech_frame_count for item in sentences)
        if is_majority or sentence.speech_frame_count < MIN_SUSPECT_FRAMES:
            return sentence
        (words,) = self._decoder.decode_ranges([(chunk, sentence.start_frame, sentence.end_frame)])
        alone = replace(sentence, words=words)
        is_same = words and self._identifier.identify_text(alone.text) == sentence.language
        return alone if is_same else sentence


def _load_whisper(
    options: RecognitionOptions,
    threads: int,
    recognizer_class: type[WhisperRecognizer] = WhisperRecognizer,
) -> Recognizer:
    options = select_whisper_model(replace(options, weights=None))
    if not options.model:
        return JointRecognizer(options, threads)
    without_pass_1 = replace(
        options, language=options.language or options.languages, lexicon=None, lm=None, decoder=None
    )
    return recognizer_class(without_pass_1, threads)


def _batch_items[T](items: Iterable[T | None], size: int) -> Iterator[list[T | None]]:
    """Group `items`, with at most `size` chunks and as many ends of recordings."""
    batch: list[T | None] = []
    for item in items:
        batch.append(item)
        chunk_count = sum(map(bool, batch))
        if max(chunk_count, len(batch) - chunk_count) == size:
            yield batch
            batch = []
    yield batch
