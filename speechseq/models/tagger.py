"""The tagger: recurrent layers under a CRF (Huang et al., 2015), and attention pooling.

The sentence's label scores are the attention-weighted sum of per-word scores. The pooled sentence
vector also biases each word's tag scores, as the label determines which slots can occur.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.config import NGRAM_BUCKET_COUNT, NGRAM_EMBEDDING_SIZE, TaggerConfig
from speechseq.models.layers import make_length_mask
from speechseq.models.recurrent import Recurrent

DROPOUT, CLASSIFIER_DROPOUT = 0.2, 0.5  # chosen on held-out Snips sentences and verses


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class TaggerHead(nn.Module):
    """The layers that run at inference, from word features to tag and label scores."""

    def __init__(
        self, config: TaggerConfig, feature_count: int, tag_count: int, label_count: int
    ) -> None:
        super().__init__()
        width = 2 * config.hidden_size
        self.dropout = DROPOUT if tag_count > 1 else CLASSIFIER_DROPOUT
        self.entry = nn.Linear(feature_count, width)
        self.recurrent = Recurrent(
            config.cell,
            width,
            config.hidden_size,
            config.depth,
            bidirectional=config.bidirectional,
            dropout=self.dropout,
        )
        state_size = width + self.recurrent.output_size
        self.tags = nn.Linear(state_size, tag_count)
        self.attention = nn.Sequential(nn.Linear(state_size, 64), nn.Tanh(), nn.Linear(64, 1))
        self.votes = nn.Linear(state_size, label_count)
        self.context = nn.Linear(state_size, tag_count, bias=False)

    def forward(
        self, features: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Map (batch, words, features) to per-word tag scores, label scores and attention weights.

        Their shapes are (batch, words, tags), (batch, words, labels) and (batch, words).
        """
        words = self._apply_dropout(self.entry(self._apply_dropout(features)))
        states = self._apply_dropout(self.recurrent(words, lengths)[0])
        states = torch.cat([states, functional.gelu(words)], dim=2)
        energies = self.attention(states)
        if lengths is not None:
            energies = energies - 1e4 * ~make_length_mask(lengths, features.shape[1])[..., None]
        weights = energies.softmax(1)
        pooled = (weights * states).sum(1, keepdim=True)
        return self.tags(states) + self.context(pooled), self.votes(states), weights[..., 0]

    def _apply_dropout(self, values: Tensor) -> Tensor:
        """Use one mask per sentence (Gal and Ghahramani, 2016), which is also faster."""
        if not self.training:
            return values
        return values * functional.dropout(torch.ones_like(values[:, :1]), self.dropout)


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class TaggerNetwork(nn.Module):
    """The character n-gram embedding, the head and the CRF transition scores.

    `feature_count` includes the n-gram embedding, which is the last part of a word's features.
    """

    def __init__(
        self, config: TaggerConfig, feature_count: int, tag_count: int, label_count: int
    ) -> None:
        super().__init__()
        self.letters = nn.EmbeddingBag(NGRAM_BUCKET_COUNT, NGRAM_EMBEDDING_SIZE, mode="mean")
        nn.init.zeros_(self.letters.weight)  # unseen n-grams contribute nothing
        self.reader = TaggerHead(config, feature_count, tag_count, label_count)
        self.transitions = nn.Parameter(torch.zeros((tag_count + 1) ** 2))
