"""The user-facing recognition options. This module imports no slow library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from speechseq.errors import OptionError
from speechseq.options import DECODERS, DEVICES, DecoderName, DeviceName, validate_choice
from speechseq.text.chinese import ChineseScript, parse_chinese_script
lazy from speechseq.models.checkpoint import read_metadata


@dataclass(frozen=True)
class RecognitionOptions:
    """The fields are the options of `speechseq transcribe`.

    `registry.validate_options` checks them against the capabilities of their recognizer.
    """

    passes: int | None = None  # 2, unless `decoder` or `lexicon` is set
    decoder: DecoderName | None = None
    accurate: bool = False
    language: str | Sequence[str] | None = None
    translate: bool = False
    hotwords: str | Path | list[str] | None = None  # a file path, or a list of hotwords
    lexicon: str | Path | None = None
    lm: str | Path | None = None
    model: str | Path | None = None
    weights: str | Path | None = None
    device: DeviceName = "auto"

    def __post_init__(self) -> None:
        validate_choice("decoder", self.decoder or "hybrid", DECODERS)
        validate_choice("device", self.device, DEVICES)
        validate_choice("passes", str(self.passes or 2), ["1", "2"])
        if len(scripts := self._parse_chinese_scripts()) > 1:
            raise OptionError(
                f"--language must choose one Chinese script, got {' and '.join(scripts)}; "
                "use zh-Hans, zh-Hant, or zh for no conversion"
            )
        if self.decoder == "greedy" and (self.lexicon or self.lm or self.hotwords):
            raise OptionError("--decoder greedy uses no lexicon, language model or hotwords")

    def get_requested_options(self) -> dict[str, object]:
        """Return the options that are set and need a recognizer's support, with their values.

        Keys are command-line names. The value is None for a flag or a list of hotwords.
        """
        values = {
            "--passes": self.passes,
            "--decoder": self.decoder,
            "--accurate": self.accurate,
            "--translate": self.translate,
            "--hotwords": self.hotwords,
            "--lexicon": self.lexicon,
            "--lm": self.lm,
            "--model": self.model,
            "--weights": self.weights,
        }
        return {
            option: None if isinstance(value, bool | list) else value
            for option, value in values.items()
            if value
        }

    @cached_property
    def custom_language(self) -> str | None:
        """The language code of a model from `train recognizer`; None for other `weights`."""
        if not self.weights:
            return None
        metadata = read_metadata(Path(self.weights))
        return str(metadata.get("language") or "und") if "alphabet" in metadata else None

    @property
    def is_joint(self) -> bool:
        """Whether the options ask for two passes."""
        return self.passes == 2 if self.passes else not (self.decoder or self.lexicon)

    @property
    def languages(self) -> list[str]:
        """The allowed language codes, without subtags such as `-US`. An empty list allows any."""
        tags = self._split_language_tags()
        codes = list(dict.fromkeys(tag.partition("-")[0] for tag in tags if tag != "auto"))
        return ["en"] if not codes and (self.lexicon or self.lm) else codes

    @property
    def chinese_script(self) -> ChineseScript | None:
        """The script that `language` chooses for Chinese output; None keeps the model's."""
        return next(iter(self._parse_chinese_scripts()), None)

    def _parse_chinese_scripts(self) -> list[ChineseScript]:
        scripts = map(parse_chinese_script, self._split_language_tags())
        return list(dict.fromkeys(script for script in scripts if script))

    def _split_language_tags(self) -> list[str]:
        tags = self.language if isinstance(self.language, str) else ",".join(self.language or [])
        return tags.lower().replace("_", "-").replace(",", " ").split()
