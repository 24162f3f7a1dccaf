"""Format transcripts as SubRip and WebVTT."""

import html
import re
from collections.abc import Callable

import pysubs2

from speechseq.core.transcript import Transcript
from speechseq.formats.transcript.subtitle_layout import WORD_JOINER, Cue, build_cues
from speechseq.options import SubtitleOptions


def format_srt(transcript: Transcript, options: SubtitleOptions) -> str:
    def format_cue(cue: Cue) -> str:
        return re.sub(r"[<{]|-(?=->)", rf"\g<0>{WORD_JOINER}", "\n".join(cue.lines))

    return _serialize_cues(build_cues(transcript, options), "srt", format_cue)


def format_vtt(transcript: Transcript, options: SubtitleOptions) -> str:
    def format_cue(cue: Cue) -> str:
        text = html.escape("\n".join(cue.lines), quote=False)
        return f"<v {html.escape(cue.speaker, quote=False)}>{text}</v>" if cue.speaker else text

    return _serialize_cues(build_cues(transcript, options, label_speakers=False), "vtt", format_cue)


def _serialize_cues(cues: list[Cue], format_name: str, format_cue: Callable[[Cue], str]) -> str:
    subtitles = pysubs2.SSAFile()
    for cue in cues:
        text = format_cue(cue).replace("\\", f"\\{WORD_JOINER}")
        subtitles.append(pysubs2.SSAEvent(round(cue.start * 1000), round(cue.end * 1000), text))
    return subtitles.to_string(format_name, keep_ssa_tags=True)
