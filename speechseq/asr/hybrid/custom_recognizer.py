"""The recognizer for a model from `speechseq train recognizer`."""

from dataclasses import replace

from speechseq.asr.base import RecognizerInfo
from speechseq.asr.hybrid.recognizer import ENCODER_INFO, HybridRecognizer
from speechseq.asr.options import RecognitionOptions


class CustomRecognizer(HybridRecognizer):
    """Pass 1 with the alphabet and n-grams of the model file: CTC only, as it has no phones."""

    default_decoder = "ctc"

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        return options.custom_language is not None

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        return replace(
            ENCODER_INFO,
            name=str(options.weights),
            options=frozenset(
                {"--passes 1", "--decoder ctc", "--decoder greedy", "--hotwords", "--weights"}
            ),
            languages=tuple(RecognitionOptions(language=options.custom_language).languages),
            hint="it decodes in one pass with its own alphabet and words; "
            "add words with --hotwords or `train recognizer --text`",
            option_hints={
                "--decoder": "it has no pronunciations, so choose ctc or greedy",
                "--language": "omit --language",
            },
        )
