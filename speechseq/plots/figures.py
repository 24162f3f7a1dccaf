"""Style, label sanitization, font fallback and saving, shared by all figures."""

import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from matplotlib import font_manager, get_cachedir, style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from speechseq.options import get_image_format
from speechseq.pipeline.output.policy import OVERWRITE_POLICY, OutputPolicy
from speechseq.progress import escape_unprintable, get_console

FONT = "DejaVu Sans"  # bundled with matplotlib; covers IPA, Greek, Cyrillic, Arabic and Hebrew
STYLE: dict[str, Any] = {
    "font.family": FONT,
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType, because journals reject Type 3
    "svg.fonttype": "none",
    "savefig.dpi": 300,
}
MAX_CHARACTERS = 60


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply `STYLE` and ignore the user's rcParams, which could pass labels through TeX."""
    with style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `save` reports it once
        yield


def create_figure(width_in: float, height_in: float) -> Figure:
    figure = Figure((width_in, height_in))
    FigureCanvasAgg(figure)
    return figure


def sanitize_label(text: object, limit: int = MAX_CHARACTERS) -> str:
    """Return `text` as one line of at most `limit` characters, all of them valid in XML."""
    line = unicodedata.normalize("NFC", " ".join(str(text).split()))
    line = "".join(
        escape_unprintable(c) if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in line
    )
    return line if len(line) <= limit else f"{line[: limit - 1]}\u2026"


def choose_fonts(figure: Figure) -> set[str]:
    """Set the fallback fonts of all texts, and return the characters that no font covers."""
    texts: list[Text] = figure.findobj(Text)
    missing = {c for text in texts for c in text.get_text() if c.isprintable()}
    installed = sorted(
        (f for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name),
        key=lambda font: ("Sans" not in font.name, font.name),
    )
    current_families = [name for text in texts for name in text.get_fontfamily()]
    regular = [f.name for f in installed if f.style == "normal" and f.weight == 400]
    families = []
    for family in dict.fromkeys([*current_families, FONT, *regular]):
        with suppress(OSError, RuntimeError):  # a font that FreeType cannot scale
            path = font_manager.findfont(font_manager.FontProperties(family=[family]))
            covered = {c for c in missing if font_manager.get_font(path).get_char_index(ord(c))}
            if covered:
                families.append(family)
            missing -= covered
        if not missing:
            break
    for text in texts:
        text.set_fontfamily(families or [FONT])
    return missing


def save(
    figure: Figure, path: str | Path, dpi: float = 300, *, policy: OutputPolicy = OVERWRITE_POLICY
) -> None:
    """Write `figure` as png, svg or pdf, by extension. Never replaces audio or index files."""
    image_format = get_image_format(Path(path))
    with use_plot_style(), policy.open_output(Path(path)) as file:
        missing = choose_fonts(figure)
        figure.savefig(file, format=image_format, dpi=dpi)
    if missing and image_format != "svg":
        get_console().print(
            f"No installed font has {' '.join(sorted(missing)[:12])}. Install one, such as Noto "
            f"Sans for that script, and delete the fontlist in {get_cachedir()}; or write an svg."
        )
