"""Run onnx-asr, in the environment that peers.sh creates; see docs/benchmarks.md.

Usage: python benchmarks/peer.py quantize MODELS | transcribe MODELS FILE...

`transcribe` prints a JSON list for each file, with the text of each channel. The peer has int8
weights, greedy search and the VAD model of speechseq, and recognizes each segment unpadded.
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import av
import numpy as np
import onnx_asr
import onnxruntime


def quantize_models(directory: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    for name in ("encoder-model", "decoder_joint-model"):
        quantize_dynamic(
            directory / f"float32/{name}.onnx",
            directory / f"{name}.int8.onnx",
            op_types_to_quantize=["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=True,  # without VNNI, 8-bit weights can overflow
            weight_type=QuantType.QInt8,
        )


def read_channels(path: str) -> np.ndarray:
    with av.open(path) as container:
        resampler = av.AudioResampler("fltp", rate=16_000)
        frames = (out for frame in container.decode(audio=0) for out in resampler.resample(frame))
        samples = np.hstack([frame.to_ndarray() for frame in frames])
    return samples[:1] if np.allclose(samples[0], samples[-1], atol=1e-3) else samples


def transcribe_files(directory: Path, paths: list[str]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = onnx_asr.load_model(
        "nemo-conformer-tdt", directory, quantization="int8", sess_options=options
    ).with_vad(
        onnx_asr.load_vad("pyannote", directory / "vad", sess_options=options),
        min_speech_duration_ms=100,
        min_silence_duration_ms=500,
        speech_pad_ms=200,
    )
    for path in paths:
        results = (model.recognize(samples, batch_size=1) for samples in read_channels(path))
        print(json.dumps([" ".join(item.text for item in result) for result in results]))


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    command, directory, *paths = sys.argv[1:]
    if command == "quantize":
        quantize_models(Path(directory))
    else:
        transcribe_files(Path(directory), paths)
