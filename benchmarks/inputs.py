"""Four types of input, built from sets that nothing was tuned on, and cached in a directory."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from corpora import read_samples, save_flac

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import SAMPLE_RATE, to_samples

SETS = ("hard", "crowd", "accent", "phone", "read")
CLIP_S, CLIP_COUNT, SHORT_CLIP_S, LONG_S, VIDEO_S = 6, 2000, 1.5, 7200, 600
VIDEO_SAMPLE_RATE, VIDEO_FPS = 48_000, 25


def prepare_inputs(speech_directory: Path, directory: Path) -> dict[str, Path]:
    paths = {name: directory / name for name in ("clip.flac", "clips", "long.flac", "video.mp4")}
    if not paths["video.mp4"].exists():
        files = [
            path for name in SETS for path in sorted((speech_directory / name / "audio").iterdir())
        ]
        audio = np.concatenate([read_samples(path) for path in files])
        directory.mkdir(parents=True, exist_ok=True)
        save_flac(paths["clip.flac"], audio[: to_samples(CLIP_S)])
        for n, clip in enumerate(
            np.split(audio[: to_samples(CLIP_COUNT * SHORT_CLIP_S)], CLIP_COUNT)
        ):
            save_flac(paths["clips"] / f"{n:04}.flac", clip)
        save_flac(paths["long.flac"], audio[: to_samples(LONG_S)])
        save_video(paths["video.mp4"], audio[: to_samples(VIDEO_S)])
    return paths


def save_video(path: Path, waveform: FloatArray) -> None:
    """Write stereo AAC, with the speaker off center, and a video stream of about 2 Mbit/s."""
    pixels = np.random.default_rng(0).integers(256, size=(540, 640), dtype=np.uint8)
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4", rate=VIDEO_FPS, width=640, height=360)
        video.bit_rate = 2_000_000
        audio = container.add_stream("aac", rate=VIDEO_SAMPLE_RATE, layout="stereo")
        for second, samples in enumerate(waveform.reshape(-1, SAMPLE_RATE)):
            frame = av.AudioFrame.from_ndarray(np.stack([samples, samples / 2]), "fltp", "stereo")
            frame.sample_rate = SAMPLE_RATE
            container.mux(audio.encode(frame))
            for n in range(second * VIDEO_FPS, (second + 1) * VIDEO_FPS):
                image = av.VideoFrame.from_ndarray(np.roll(pixels, n, axis=1), "yuv420p")
                image.pts, image.time_base = n, Fraction(1, VIDEO_FPS)
                container.mux(video.encode(image))
        container.mux([*audio.encode(None), *video.encode(None)])
