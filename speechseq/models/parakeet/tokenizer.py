"""Parakeet's subword vocabulary."""

from tokenizers import Tokenizer

from speechseq.errors import ModelError
from speechseq.runtime.hub import Checkpoint

WORD_START = "\u2581"


class ParakeetTokenizer:
    """A BPE tokenizer for a joint network with `vocabulary_size` token logits.

    Attributes:
        token_texts: Each token's text, with a leading space if it starts a word. The text of
            `<unk>`, of a control token and of the blank is empty.
    """

    def __init__(self, checkpoint: Checkpoint, vocabulary_size: int) -> None:
        path = checkpoint.fetch_small_file("tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise ModelError(
                f"{checkpoint.name}: has no usable tokenizer.json ({error})"
            ) from error
        tokens = (self._tokenizer.id_to_token(token) or "" for token in range(vocabulary_size))
        self.token_texts = list(map(_format_token, tokens))

    def encode_text(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode_token(self, token: int) -> str:
        return self.token_texts[token]


def _format_token(token: str) -> str:
    is_special = token.startswith("<") and token.endswith(">")
    return "" if is_special else token.replace(WORD_START, " ")
