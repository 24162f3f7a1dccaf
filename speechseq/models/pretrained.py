"""The pinned pretrained models: their revisions, and the layers and files that are used."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap
from pathlib import Path

from speechseq.progress import get_console
from speechseq.runtime.hub import WEIGHTS_FILE, Checkpoint

LAYERS_PER_GROUP = 4


@dataclass(frozen=True)
class EncoderSpec:
    """A frozen audio encoder: its checkpoint, and the layers whose outputs are the features."""

    name: str
    repository: str
    revision: str
    width: int
    output_layers: tuple[int, ...]  # 1-based; their outputs are concatenated
    full_rate_layers: int  # later layers run at 25 frames per second instead of 50
    mel_bin_count: int = 80
    weights_sha256: str | None = None  # of `model.safetensors` at `revision`
    upsampling: int = 2  # HMM frames of 20 ms in a row of features
    extra_feature_count: int = 0  # features in a row that follow those of `output_layers`

    @property
    def feature_count(self) -> int:
        return self.width * len(self.output_layers) + self.extra_feature_count

    @property
    def layer_groups(self) -> list[range]:
        """The subgraphs of a recognition encoder. Tokens are merged after the first one."""
        count = max(self.output_layers)
        lower_count = max(1, min(count // 3, LAYERS_PER_GROUP))
        starts = range(lower_count, min(self.output_layers) - 1, LAYERS_PER_GROUP) or [lower_count]
        return list(starmap(range, pairwise([0, *starts, count])))

    @property
    def identity(self) -> str:
        """Identifies the features. It is stored with trained weights, which require them."""
        layers = ",".join(map(str, self.output_layers))
        return f"{self.repository}@{self.revision[:7]} layers {layers}/{self.full_rate_layers}"


# Halving the rate after the first layer saves 45% of the work, and costs a linear phone
# classifier 1.5 points of 69 on degraded training clips.
SEARCH_ENCODER = EncoderSpec(
    "search-encoder",
    "openai/whisper-base",
    "e37978b90ca9030d5170a5c07aadb050351a65bb",
    width=512,
    output_layers=(3, 4, 5, 6),
    full_rate_layers=1,
    weights_sha256="07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
)
RECOGNITION_ENCODER = EncoderSpec(
    "recognition-encoder",
    "openai/whisper-small",
    "973afd24965f72e36ca33b3055d56a652f456b4d",
    width=768,
    output_layers=(7, 9, 11, 12),
    full_rate_layers=12,
    weights_sha256="1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b",
)
FASTCONFORMER = EncoderSpec(
    "fastconformer",
    "nvidia/parakeet-tdt-0.6b-v3",
    "541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
    width=1024,
    output_layers=(9, 15, 18, 21),
    full_rate_layers=0,
    mel_bin_count=128,
    weights_sha256="3a2026366188c8c68598edbbff92f8d11590a08e0ae2e6775544e7b07d6a5e11",
    upsampling=4,
    extra_feature_count=640 + 256,  # the joint network's input, and a coarse spectrogram
)


def get_checkpoint(spec: EncoderSpec) -> Checkpoint:
    return Checkpoint(spec.repository, spec.revision, spec.weights_sha256)


E5 = Checkpoint(
    "intfloat/e5-small-v2",
    "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "45bfa60070649aae2244fbc9d508537779b93b6f353c17b0f95ceccb1c5116c1",
)
PARAKEET = get_checkpoint(FASTCONFORMER)
WHISPER_TURBO = Checkpoint(
    "openai/whisper-large-v3-turbo",
    "41f01f3fe87f28c78e2fbf8b568835947dd65ed9",
    "542566a422ae4f3fd23f1ba11add198fca01bbf82e66e6a2857b3f608b1eb9d1",
)
SEGMENTATION = Checkpoint(
    "onnx-community/pyannote-segmentation-3.0",
    "733a93b6473d019a773298e08cefa686894b1854",
    "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
    "onnx/model.onnx",
)


def fetch_for_conversion(checkpoint: Checkpoint) -> Path:
    """Return the path of the weights, and tell the user that they are being converted."""
    path = checkpoint.fetch_file()
    get_console().print(f"Converting {checkpoint.name} for this machine")
    return path


WHISPER_FILES = ["config.json", "generation_config.json", "tokenizer.json", WEIGHTS_FILE]
DEFAULT_FILES = {
    get_checkpoint(SEARCH_ENCODER): [WEIGHTS_FILE],
    PARAKEET: ["config.json", "tokenizer.json", WEIGHTS_FILE],
    SEGMENTATION: [SEGMENTATION.weights_file],
    get_checkpoint(RECOGNITION_ENCODER): WHISPER_FILES,
    E5: ["config.json", "tokenizer.json", WEIGHTS_FILE],
}
OPTIONAL_FILES = {WHISPER_TURBO: WHISPER_FILES}


def download_models(*, include_optional: bool) -> Iterator[str]:
    """Download and verify each model, and yield its name when it is complete."""
    selection = DEFAULT_FILES | OPTIONAL_FILES if include_optional else DEFAULT_FILES
    for checkpoint, file_names in selection.items():
        for name in file_names:
            checkpoint.fetch_file(name)
        yield checkpoint.name
