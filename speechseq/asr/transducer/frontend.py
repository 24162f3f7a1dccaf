"""What both passes over Parakeet share: neural VAD, the encoder and the acoustic model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from speechseq.asr.hybrid.first_pass import FirstPass
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.transducer.decoding import ContextChunk, EncodedChunk
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.asr.word_lists import UserVocabulary
from speechseq.models.parakeet.checkpoint import read_config, resolve_parakeet_checkpoint
from speechseq.models.parakeet.inference import ParakeetEncoder
from speechseq.models.pretrained import FASTCONFORMER, PARAKEET
from speechseq.models.pyannote import SegmentationModel
from speechseq.runtime.device import Device


class ParakeetFrontend:
    """`first_pass` is None for a checkpoint that the acoustic model was not trained on."""

    def __init__(
        self, options: RecognitionOptions, vocabulary: UserVocabulary, device: Device
    ) -> None:
        self.checkpoint = resolve_parakeet_checkpoint(options.model)
        self.config = read_config(self.checkpoint)
        self.first_pass = None
        with ThreadPoolExecutor(1) as executor:  # numba initializes while the networks load
            if self.checkpoint == PARAKEET:
                weights_path = Path(options.weights) if options.weights else None
                self.first_pass = FirstPass(FASTCONFORMER, weights_path, device, vocabulary)
                executor.submit(self.first_pass.warm_up, options.decoder or "hybrid")
            self.speech_model = SegmentationModel(device.thread_count).compute_speech_probability
            self.encoder = ParakeetEncoder(self.checkpoint, self.config, device)

    def encode_batch(self, batch: Sequence[ContextChunk]) -> list[EncodedChunk]:
        """Run the encoder on each chunk with its context, and pass 1 on the chunk alone."""
        extended = (chunk.prepend_chunk(context) if context else chunk for chunk, context in batch)
        log_mels = [chunk.compute_features(ENCODER_INFO.features) for chunk in extended]
        outputs = self.encoder.encode_batch(log_mels) if batch else []
        results = []
        for (chunk, context), (features, rows) in zip(batch, outputs, strict=True):
            result = None
            if self.first_pass:
                features = features[-chunk.frame_count // chunk.frames_per_block :]
                result = self.first_pass.decode_chunk(
                    chunk, features, "hybrid", use_narrow_beam=True
                )
            results.append(EncodedChunk(chunk, rows, result, context.frame_count if context else 0))
        return results
