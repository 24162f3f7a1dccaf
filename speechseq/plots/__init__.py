"""Publication figures. Each function returns a matplotlib `Figure`, which `save` writes."""

from speechseq.plots.embeddings import embedding_map
from speechseq.plots.figures import save
from speechseq.plots.spectrogram import spectrogram
from speechseq.plots.warping import dtw_path

__all__ = ["dtw_path", "embedding_map", "save", "spectrogram"]
