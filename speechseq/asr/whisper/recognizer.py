"""The recognizers that decode with Whisper: jointly with the acoustic model, or alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from speechseq.asr.base import ChunkStream, Recognizer, RecognizerInfo
from speechseq.asr.decoding_options import ACCURATE_SEARCH_OPTIONS, BeamSearchOptions
from speechseq.asr.hybrid.recognizer import ENCODER_INFO, HybridRecognizer, create_whisper_models
from speechseq.asr.options import RecognitionOptions
from speechseq.core.transcript import Segment
from speechseq.models.pretrained import RECOGNITION_ENCODER, WHISPER_TURBO
from speechseq.options import DecoderName
lazy from speechseq.asr.hotword_correction import HotwordCorrector
lazy from speechseq.asr.hotword_trie import HotwordTrie
lazy from speechseq.asr.hybrid.first_pass import FirstPass
lazy from speechseq.asr.whisper.batching import decode_in_batches
lazy from speechseq.asr.whisper.beam_search import JointBeamSearch
lazy from speechseq.asr.whisper.decoding import SecondPass
lazy from speechseq.asr.whisper.encoding import ChunkEncoder
lazy from speechseq.asr.whisper.language_id import LanguageIdentifier
lazy from speechseq.asr.word_lists import UserVocabulary
lazy from speechseq.models.pyannote import SegmentationModel
lazy from speechseq.models.whisper.checkpoint import WhisperCheckpoint
lazy from speechseq.models.whisper.decoder import TextDecoder
lazy from speechseq.models.whisper.encoder import RecognitionEncoder
lazy from speechseq.models.whisper.tokenizer import WhisperTokenizer
lazy from speechseq.progress import escape_unprintable, get_console
lazy from speechseq.runtime.device import Device

WHISPER_OPTIONS = frozenset({"--passes 2", "--accurate", "--translate", "--hotwords", "--model"})
ACOUSTIC_OPTIONS = frozenset({"--decoder hybrid", "--lexicon", "--lm", "--weights"})
# How stored fingerprints spell `--accurate`. Another value would make those transcripts outdated.
ACCURATE_FINGERPRINT = "facebook/wav2vec2-base-960h@22aad52 layers 12/12"
LANGUAGE_HINT = {"--language": "search such speech by example"}


class WhisperRecognizer(Recognizer):
    """Whisper alone, for a checkpoint whose encoder the acoustic model was not trained on."""

    _has_short_window = False  # see `pad_for_model`

    def __init__(self, options: RecognitionOptions, threads: int) -> None:
        vocabulary = UserVocabulary.from_options(options)
        device = Device.from_name(options.device, threads)
        checkpoint = self._open_checkpoint(options)
        self.speech_model = SegmentationModel(threads).compute_speech_probability
        if options.model != WHISPER_TURBO.name:
            get_console().print(
                f"{escape_unprintable(options.model)} has no acoustic model trained on its "
                "encoder, so it decodes without CTC scores. Word times come from cross-attention, "
                "and confidences are token probabilities."
            )
        self._load_networks(options, device, checkpoint, vocabulary.hotwords)

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        return bool(options.model)

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        return replace(
            ENCODER_INFO,
            name=escape_unprintable(options.model),
            options=WHISPER_OPTIONS,
            hint="it has no acoustic model trained on its encoder",
            option_hints=LANGUAGE_HINT,
        )

    @classmethod
    def get_fingerprint_fields(cls, options: RecognitionOptions) -> dict[str, object]:
        accurate = options.accurate and ACCURATE_FINGERPRINT
        fields = HybridRecognizer.get_fingerprint_fields(options)
        return fields | {"passes": True, "accurate": accurate}

    def recognize_chunks(self, chunks: ChunkStream, threads: int) -> Iterator[list[Segment]]:
        return decode_in_batches(chunks, self.chunk_encoder, self.second_pass, threads)

    def _open_checkpoint(self, options: RecognitionOptions) -> WhisperCheckpoint:
        """Open the checkpoint, and complete `info` with its languages and its mel bin count."""
        checkpoint, info = WhisperCheckpoint(options.model), self.get_info(options)
        self._tokenizer = WhisperTokenizer(checkpoint)
        features = replace(info.features, dimension=checkpoint.mel_bin_count)
        self.info = replace(info, features=features, languages=tuple(self._tokenizer.languages))
        self.info.validate_options(options)
        return checkpoint

    def _load_networks(
        self,
        options: RecognitionOptions,
        device: Device,
        checkpoint: WhisperCheckpoint,
        hotwords: list[str],
        first_pass: FirstPass | None = None,
    ) -> None:
        encoder = RecognitionEncoder(device, checkpoint, short_window=self._has_short_window)
        decoder, tokenizer = TextDecoder(checkpoint, device), self._tokenizer
        language_identifier = LanguageIdentifier(decoder, tokenizer, options.languages)
        self.chunk_encoder = ChunkEncoder(
            self.info.features, encoder, first_pass, decoder, language_identifier
        )
        search_options = ACCURATE_SEARCH_OPTIONS if options.accurate else BeamSearchOptions()
        trie = HotwordTrie(
            hotwords,
            tokenizer,
            search_options.hotword_letter_bonus,
            search_options.max_hotword_bonus,
        )
        search = JointBeamSearch(decoder, tokenizer, trie, search_options)
        pronunciations = first_pass.pronunciations if first_pass else None
        corrector = (
            HotwordCorrector(hotwords, pronunciations) if hotwords and pronunciations else None
        )
        self.second_pass = SecondPass(
            search,
            self.chunk_encoder.create_jobs,
            options.translate,
            corrector,
            options.chinese_script,
        )


class ShortWindowRecognizer(WhisperRecognizer):
    """For a second opinion, whose repetitions the vote rejects."""

    _has_short_window = True


class JointRecognizer(WhisperRecognizer):
    """whisper-small: pass 1, and then Whisper's beam search with the CTC scores of pass 1."""

    def __init__(self, options: RecognitionOptions, threads: int) -> None:
        vocabulary = UserVocabulary.from_options(options)
        device = Device.from_name(options.device, threads)
        checkpoint = self._open_checkpoint(options)
        weights_path = Path(options.weights) if options.weights else None
        first_pass = FirstPass(RECOGNITION_ENCODER, weights_path, device, vocabulary)
        with ThreadPoolExecutor(1) as executor:  # numba initializes while the networks load
            executor.submit(first_pass.warm_up, "hybrid")
            self._load_networks(options, device, checkpoint, vocabulary.hotwords, first_pass)
        models = create_whisper_models(self.chunk_encoder.encoder, first_pass)
        self._single_pass = HybridRecognizer(options, threads, models)

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        return options.is_joint

    @classmethod
    def supports_checkpoint(cls, options: RecognitionOptions) -> bool:
        return HybridRecognizer.supports_checkpoint(options)

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        return replace(
            ENCODER_INFO,
            name="the joint recognizer",
            options=WHISPER_OPTIONS | ACOUSTIC_OPTIONS,
            option_hints=LANGUAGE_HINT | {"--decoder": "that decoder goes with --passes 1"},
        )

    def with_decoder(self, decoder: DecoderName) -> Recognizer:
        return self._single_pass.with_decoder(decoder)
