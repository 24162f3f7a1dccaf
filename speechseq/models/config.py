"""Architecture settings and sizes, for code that must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from speechseq.models.pretrained import E5
from speechseq.options import validate_choice

CellName = Literal["lstm", "gru", "elman", "jordan", "peephole", "attention"]
CELLS: tuple[CellName, ...] = get_args(CellName)

HEAD_SIZE = 64  # of every attention head in Whisper

# The search model
FRAME_SIZE = 96
VECTOR_SIZE = 128
CODE_BYTES = 32  # of a quantized vector
LIST_BYTES = 2  # until it is stored, a code starts with the index of its inverted list

# The tagger
NGRAM_BUCKET_COUNT = 2**15  # hash buckets for character n-grams
NGRAM_EMBEDDING_SIZE = 32
# With little training data it beats all-MiniLM-L6-v2 by a point of slot F1, in twice the time.
DEFAULT_ENCODER = E5.name


@dataclass(frozen=True)
class RecurrentConfig:
    """The autoencoder's recurrent layers. The defaults are those of the shipped weights."""

    cell: CellName = "gru"
    depth: int = 1
    bidirectional: bool = True

    def to_dict(self) -> dict[str, Any]:
        """Return the `cells` entry of the safetensors metadata."""
        return {"cell": self.cell, "depth": self.depth, "bidirectional": self.bidirectional}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Read the `cells` entry. A missing key has the value of the shipped weights."""
        return cls(
            cell=fields.get("cell", "gru"),
            depth=fields.get("depth", 1),
            bidirectional=fields.get("bidirectional", True),
        )

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Read the configuration from the complete metadata of a search model."""
        return cls.from_dict(metadata.get("cells", {}))


@dataclass(frozen=True)
class TaggerConfig:
    """The tagger's architecture."""

    cell: CellName = "lstm"
    depth: int = 1
    bidirectional: bool = True
    hidden_size: int = 128  # for each direction
    encoder: str | None = DEFAULT_ENCODER  # a repository or a directory

    def __post_init__(self) -> None:
        validate_choice("cell", self.cell, CELLS)

    def to_dict(self) -> dict[str, Any]:
        """Return the `design` entry of the safetensors metadata."""
        return {
            "cell": self.cell,
            "depth": self.depth,
            "bidirectional": self.bidirectional,
            "hidden": self.hidden_size,
            "encoder": self.encoder,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Read the `design` entry."""
        return cls(
            cell=fields["cell"],
            depth=fields["depth"],
            bidirectional=fields["bidirectional"],
            hidden_size=fields["hidden"],
            encoder=fields["encoder"],
        )
