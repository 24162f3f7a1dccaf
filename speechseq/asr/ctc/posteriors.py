"""The acoustic model's output, and the words that are decoded from it or aligned to it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray
from speechseq.text.units import SILENCE


class Posteriors(NamedTuple):
    """Log posteriors from the two output layers of the acoustic model."""

    letters: FloatArray  # CTC labels, shape (frames, letters)
    states: FloatArray  # HMM states, shape (frames, states)

    @property
    def is_speech(self) -> NDArray[np.bool_]:
        """Whether the posterior of silence is below 0.5, for each frame."""
        return np.asarray(self.states[:, SILENCE] < np.log(0.5))


@dataclass(frozen=True)
class DecodedWord:
    """A word with its encoder frames and its scores.

    Attributes:
        text: The word in the acoustic model's letters.
        start_frame: Index of its first frame in the chunk.
        end_frame: One past its last frame.
        ctc_score: CTC score of its letters, relative to the greedy path.
        acoustic_score: Mean score of its HMM states, relative to the best state of each frame.
            The custom decoder has no HMM, and sets -1 for an out-of-vocabulary word.
        is_joined: Whether it follows the previous word without a space.
    """

    text: str
    start_frame: int
    end_frame: int
    ctc_score: float
    acoustic_score: float
    is_joined: bool = False
