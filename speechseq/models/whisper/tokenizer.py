"""Whisper's tokenizer, with the special tokens that form the decoder's prompt."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from tokenizers import Tokenizer

from speechseq.errors import ModelError
from speechseq.models.whisper.checkpoint import WhisperCheckpoint

FIRST_MULTILINGUAL_SIZE = 51_865
REPLACEMENT_CHARACTER = "\ufffd"  # decoded from a token that ends within a UTF-8 sequence


class WhisperTokenizer:
    def __init__(self, whisper: WhisperCheckpoint) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(whisper.directory / "tokenizer.json"))
            self.end_token = self._get_special_token("endoftext")
            self.start_token = self._get_special_token("startoftranscript")
            self.no_speech_token = self._get_special_token("notimestamps") - 1
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{whisper.checkpoint.name}: has no Whisper tokenizer") from error
        self.is_multilingual = whisper.vocabulary_size >= FIRST_MULTILINGUAL_SIZE
        languages_end = (
            self._get_special_token("translate") if self.is_multilingual else self.start_token + 2
        )
        self.languages = [
            self._tokenizer.id_to_token(token)[2:-2]
            for token in range(self.start_token + 1, languages_end)
        ]
        self.suppressed_tokens = np.array(
            [token for token in whisper.suppressed_tokens if token < self.end_token], np.int64
        )
        self.decode_token = cache(lambda token: self.decode_tokens([token]))

    def build_prompt(self, language: str, *, translate: bool) -> list[int]:
        """Return the initial tokens for decoding `language` without timestamps."""
        task = "translate" if translate else "transcribe"
        names = [language, task, "notimestamps"] if self.is_multilingual else ["notimestamps"]
        return [self.start_token, *map(self._get_special_token, names)]

    def decode_tokens(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def encode_text(self, text: str) -> list[int]:
        """Return the tokens of `text`, without any special tokens."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [token for token in tokens if token < self.end_token]

    def _get_special_token(self, name: str) -> int:
        return int(self._tokenizer.token_to_id(f"<|{name}|>"))
