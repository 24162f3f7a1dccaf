"""pyannote's segmentation model (Plaquet and Bredin, 2023), used to detect voice activity."""

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import count_hops, to_samples
from speechseq.models.pretrained import SEGMENTATION
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.openvino.session import load_onnx_session

WINDOW_S = 10.0  # the duration on which the model was trained
FRAME_HOP, RECEPTIVE_FIELD = 270, 991  # in samples
MIN_WINDOW_S = 2.0  # a shorter input is padded with silence
NO_SPEAKER = 0  # the other classes are three speakers and their pairs


class SegmentationModel:
    """An ONNX network, which always runs on the CPU."""

    def __init__(self, thread_count: int) -> None:
        signature = Signature([InputSpec("samples", (1, 1, -1))], [OutputSpec("log_posteriors")])
        self._session = load_onnx_session(SEGMENTATION.fetch_small_file(), signature, thread_count)

    def compute_speech_probability(self, samples: FloatArray, hop: int) -> FloatArray:
        """Return the probability of speech at the center of each `hop` samples."""
        centers, probabilities, offset = [], [], 0
        for window in np.array_split(samples, count_hops(len(samples), to_samples(WINDOW_S))):
            padded = np.pad(window, (0, max(0, to_samples(MIN_WINDOW_S) - len(window))))
            (log_posteriors,) = self._session.run(samples=padded[None, None])["log_posteriors"]
            centers.append(
                offset + RECEPTIVE_FIELD // 2 + FRAME_HOP * np.arange(len(log_posteriors))
            )
            probabilities.append(1 - np.exp(log_posteriors[:, NO_SPEAKER]))
            offset += len(window)
        targets = hop // 2 + hop * np.arange(count_hops(len(samples), hop))
        resampled = np.interp(targets, np.concatenate(centers), np.concatenate(probabilities))
        return np.asarray(resampled, np.float32)
