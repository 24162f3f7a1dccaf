"""The steps of the `train` commands: preparing the data, running a recipe, saving the weights."""

from pathlib import Path

from speechseq.errors import InputError
from speechseq.filesystem.paths import is_directory
from speechseq.models.config import RecurrentConfig
from speechseq.models.pretrained import PARAKEET, RECOGNITION_ENCODER, SEARCH_ENCODER
from speechseq.pipeline.output.policy import OutputPolicy
lazy from speechseq.models.checkpoint import get_ranges_path
lazy from speechseq.runtime.device import Device
lazy from speechseq.training.acoustic.encoders import load_fastconformer, load_whisper_encoder
lazy from speechseq.training.acoustic.recipe import train_acoustic
lazy from speechseq.training.data.corpus import HELD_OUT_MODULUS, Clip, prepare_clips
lazy from speechseq.training.embedding.recipe import train_search
lazy from speechseq.training.quantization_ranges import calibrate_ranges
lazy from speechseq.training.trainer import configure_torch


def train_search_model(
    speech_directory: Path,
    foreign_directory: Path | None,
    work_directory: Path,
    output: Path,
    policy: OutputPolicy,
    *,
    design: RecurrentConfig,
    steps: int,
    max_gradient_norm: float,
    threads: int,
) -> None:
    """Train the embedding model on English clips, and on clips in other languages if given."""
    with configure_torch(threads):
        clips = _prepare_english_clips(speech_directory, work_directory, threads)
        foreign_clips = []
        if foreign_directory:
            foreign_clips = prepare_clips(
                foreign_directory, work_directory, is_english=False, process_count=threads
            )
        with policy.stage_output(output) as path:
            train_search(
                clips,
                foreign_clips,
                work_directory,
                path,
                steps,
                threads,
                design,
                max_gradient_norm,
            )


def train_acoustic_model(
    speech_directory: Path,
    work_directory: Path,
    output: Path,
    policy: OutputPolicy,
    *,
    steps: int,
    copies: int,
    model: str,
    threads: int,
) -> None:
    """Train over the encoder of `model`, on differently augmented `copies` of English clips."""
    with configure_torch(threads):
        clips = _prepare_english_clips(speech_directory, work_directory, threads)
        load_encoder = load_fastconformer if model == PARAKEET.name else load_whisper_encoder
        encoder = load_encoder(Device(threads))
        with policy.stage_output(output) as path:
            train_acoustic(clips, encoder, work_directory, path, steps, copies, threads)


def calibrate_encoders(
    speech_directory: Path,
    work_directory: Path,
    output_directory: Path,
    policy: OutputPolicy,
    threads: int,
) -> None:
    """Write the quantization ranges of each frozen encoder, measured on the training clips."""
    specs = SEARCH_ENCODER, RECOGNITION_ENCODER
    for spec in specs:
        policy.check_output(get_ranges_path(spec, output_directory))
    with configure_torch(threads):
        clips = _prepare_english_clips(speech_directory, work_directory, threads)
        clips = sorted((clip for clip in clips if not clip.is_held_out), key=lambda clip: clip.name)
        for spec in specs:
            with policy.stage_output(get_ranges_path(spec, output_directory)) as path:
                calibrate_ranges(spec, clips, path)


def resolve_encoder(encoder: str) -> str | None:
    """Return the stored form of a tagger's `--encoder`: a name, an absolute directory, or None."""
    if is_directory(Path(encoder)):
        return str(Path(encoder).absolute())
    return None if encoder == "none" else encoder


def _prepare_english_clips(
    speech_directory: Path, work_directory: Path, threads: int
) -> list[Clip]:
    clips = prepare_clips(speech_directory, work_directory, is_english=True, process_count=threads)
    held_out_speakers = {clip.speaker for clip in clips if clip.is_held_out}
    if len(held_out_speakers) < 2 or all(clip.is_held_out for clip in clips):
        raise InputError(
            speech_directory,
            f"has too few speakers: one in {HELD_OUT_MODULUS} is held out, and training needs at "
            f"least 2 held-out speakers and 1 other; got {len(held_out_speakers)} held out",
        )
    return clips
