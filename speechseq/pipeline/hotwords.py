"""Expansion of a tagger's template file to hotwords. Recognizers do not parse templates."""

from dataclasses import replace
from pathlib import Path

from speechseq.asr.options import RecognitionOptions
lazy from speechseq.asr.word_lists import is_template_file, select_hotwords
lazy from speechseq.tagging.formats.templates import read_templates


def expand_hotword_templates(options: RecognitionOptions) -> RecognitionOptions:
    """Return `options` with a template file in `hotwords` replaced by its slot values.

    Pass the result to `load_recognizer`. Compute the fingerprint from the original `options`,
    because it identifies the file by its content.
    """
    hotwords = options.hotwords
    if not (hotwords and isinstance(hotwords, str | Path) and is_template_file(Path(hotwords))):
        return options
    values = read_templates(Path(hotwords)).expand_slot_values().values()
    return replace(options, hotwords=select_hotwords(values))
