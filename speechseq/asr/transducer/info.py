"""The input of Parakeet's encoder, which the recognizers built on it share."""

from speechseq.asr.base import FeatureExtractor, RecognizerInfo
from speechseq.core.timing import ENCODER_HOP, to_seconds
from speechseq.models.parakeet.features import MEL_BIN_COUNT, compute_log_mel
from speechseq.models.pretrained import FASTCONFORMER

# A block is one 80 ms row of the encoder. Words are timed in the acoustic model's 20 ms frames.
ENCODER_INFO = RecognizerInfo(
    name="Parakeet",
    frame_shift_s=to_seconds(ENCODER_HOP),
    frames_per_block=FASTCONFORMER.upsampling,
    max_chunk_duration_s=20.0,
    features=FeatureExtractor(MEL_BIN_COUNT, compute_log_mel),
)
