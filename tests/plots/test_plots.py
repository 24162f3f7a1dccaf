# ruff: noqa: RUF001
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager

import speechseq
from speechseq import Example, Segment, Transcript, Word, plots
from speechseq.core.timing import SAMPLE_RATE
from speechseq.plots import sampling
from speechseq.plots.embeddings import make_map
from speechseq.plots.warping import find_warp
from speechseq.search.acoustic.query import read_queries
from speechseq.search.acoustic.search import find_best_matches
from tests.support.audio import (
    DEMO,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    load_speech,
    make_noise,
    save_audio,
    stack_channels,
)

STORM = DEMO / "corpus/storm.opus"
SPECIAL_TEXTS = ["$5$", r"$\frac{$", "<b>&amp;", "_a_", "ǃXóõ", "كتاب", "言葉", "a\x07b"]


@pytest.fixture(scope="module")
def transcribed_index(demo_index, tmp_path_factory):
    directory = shutil.copytree(demo_index.folder, tmp_path_factory.mktemp("worded") / "index")
    index = speechseq.Index(directory, threads=1)
    assert not index.add(DEMO / "corpus", transcribe=True).failures
    return index


def read_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iterfind(".//{*}text")]


def write_transcript(texts, path, channel=0):
    words = [Word(text, 0.5 + n / 2, 1 + n / 2, 1) for n, text in enumerate(texts)]
    segment = Segment(0.5, words[-1].end, channel, "und", " ".join(texts), words)
    Transcript(STORM, 7.0, [segment]).save(path)
    return path


def find_nearest_neighbors(positions):
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    return distances.argsort(axis=1)[:, 1]


def test_nearest_neighbor_on_map_is_same_word(transcribed_index):
    map_data = make_map(transcribed_index)
    groups = np.array([point.group for point in map_data.points])
    assert (groups == "lighthouse").sum() == 3
    assert (groups == "village").sum() == 2
    is_checked = np.isin(groups, ["lighthouse", "village"])
    for positions in (map_data.vectors, map_data.places):
        assert (groups[find_nearest_neighbors(positions)] == groups)[is_checked].all()


def test_example_is_mapped_near_its_hits_without_transcripts(demo_index):
    map_data = make_map(demo_index, examples=LIGHTHOUSE, min_score=0.35)
    group_indices = [n for n, point in enumerate(map_data.points) if point.group == "lighthouse"]
    digests = {
        demo_index.store.find_entry_at(DEMO / f"corpus/{n}.opus").digest
        for n in LIGHTHOUSE_RECORDINGS
    }
    assert {map_data.points[n].place[0] for n in group_indices[1:]} == digests
    assert find_nearest_neighbors(map_data.places)[group_indices[0]] in group_indices
    assert not (demo_index.folder / "words.sqlite").exists()


def test_map_sample_is_bounded_and_determined_by_seed(demo_index, monkeypatch):
    def sample_locations(seed, **options):
        return {p.place for p in make_map(demo_index, seed=seed, **options).points}

    assert len(sample_locations(0, points=20)) == 20
    assert (
        sample_locations(0, points=20)
        == sample_locations(0, points=20)
        != sample_locations(1, points=20)
    )
    assert len({location[0] for location in sample_locations(0, within=STORM)}) == 1
    monkeypatch.setattr(sampling, "MAX_SEGMENTS", 2)
    assert len({location[0] for location in sample_locations(0)}) <= 2


def test_legend_lists_only_requested_words(transcribed_index, tmp_path, cli):
    output = tmp_path / "map.svg"
    legend = (
        plots.embedding_map(transcribed_index, words=["_Lighthouse", "the rain"])
        .axes[0]
        .get_legend()
    )
    assert [text.get_text() for text in legend.get_texts()] == ["_Lighthouse", "the rain"]
    failed = cli(
        "plot", "map", "-i", transcribed_index.folder, "--word", "zebra", "-o", output, code=2
    )
    assert "no transcript has 'zebra'" in failed.stderr
    cli(
        "plot",
        "map",
        "absent.wav",
        LIGHTHOUSE,
        "-i",
        transcribed_index.folder,
        "-o",
        output,
        code=1,
    )
    assert {"lighthouse", "(an example)", "morning"} <= set(read_svg_texts(output))


@pytest.mark.parametrize("rank", [1, 3, 8])
def test_dtw_alignment_matches_search_score(demo_index, rank):
    alignment = find_warp(demo_index, Example(LIGHTHOUSE), rank)
    (query,) = read_queries(demo_index.model, LIGHTHOUSE)
    matches, _ = find_best_matches(query, demo_index.store.open_shards(), demo_index.model, rank, 0)
    assert alignment.hit == demo_index.search(LIGHTHOUSE, top=rank)[-1]
    assert alignment.dtw == pytest.approx(matches["dtw"][-1], abs=1e-5)
    assert alignment.start + 0.04 * alignment.path[0] == pytest.approx(alignment.hit.start)
    assert alignment.start + 0.04 * (alignment.path[-1] + 1) == pytest.approx(alignment.hit.end)


def test_dtw_path_across_pause_keeps_recording_times(demo_index):
    alignment = find_warp(demo_index, Example(STORM, (1.5, 5.0)), 1)
    assert alignment.hit.path.name == STORM.name
    assert (alignment.hit.start, alignment.hit.end) == pytest.approx((1.5, 5.0), abs=0.1)
    assert alignment.dtw > 0.8
    assert np.isfinite(alignment.similarity[np.arange(len(alignment.path)), alignment.path]).all()


def test_dtw_figure_shows_similarity_path_and_words(transcribed_index):
    alignment = find_warp(transcribed_index, Example(LIGHTHOUSE), 2)
    matrix, words, _ = plots.dtw_path(transcribed_index, LIGHTHOUSE, rank=2).axes
    np.testing.assert_array_equal(matrix.images[0].get_array().data, alignment.similarity)
    times = matrix.lines[0].get_xdata()
    np.testing.assert_allclose(times, alignment.start + 0.04 * alignment.path + 0.02)
    (label,) = [text for text in words.texts if text.get_text() == "lighthouse"]
    assert label.get_position()[0] == pytest.approx((times[0] + times[-1]) / 2, abs=0.15)


def test_spectrogram_shows_tone_at_its_time_frequency_and_channel(tmp_path):
    tone = 0.3 * np.sin(2 * np.pi * 3000 * np.arange(SAMPLE_RATE // 10) / SAMPLE_RATE)
    samples = stack_channels(make_noise(6, 1e-4), np.r_[make_noise(4), tone, make_noise(1.9)])
    figure = plots.spectrogram(save_audio(tmp_path / "a.wav", samples), (3.5, 5.5), words=False)
    (image,) = figure.axes[1].images
    left, right, _, top = image.get_extent()
    levels = image.get_array()
    rows, columns = np.nonzero(levels > -3)
    assert top * rows.mean() / (len(levels) - 1) == pytest.approx(3.0, abs=0.05)
    times = left + (right - left) * columns / levels.shape[1]
    assert (times.min(), times.max()) == pytest.approx((4.0, 4.1), abs=0.01)
    assert figure.axes[0].get_title("left") == "a.wav, channel 1"


def test_word_times_agree_between_index_file_and_recognizer(transcribed_index, tmp_path):
    speechseq.transcribe(STORM).save(tmp_path / "any name.TextGrid")

    def get_word_centers(**source):
        figure = plots.spectrogram(STORM, (3.3, 5.5), **source)
        return {text.get_text(): text.get_position()[0] for text in figure.axes[-1].texts}

    stored = get_word_centers(index=transcribed_index)
    assert list(stored)[:6] == "We could not see the lighthouse".split()
    assert get_word_centers(transcript=tmp_path / "any name.TextGrid") == pytest.approx(stored)
    assert get_word_centers(language="en") == pytest.approx(stored, abs=0.06)


def test_labels_are_literal_even_with_usetex(tmp_path, cli):
    recording = save_audio(tmp_path / "$a_$ <i>.wav", load_speech("storm"))
    options = ["--transcript", write_transcript(SPECIAL_TEXTS, tmp_path / "a.json"), "--at", "0-5"]
    with matplotlib.rc_context({"text.usetex": True}):
        cli("plot", "spectrogram", recording, *options, "-o", tmp_path / "a.svg")
    expected = {*SPECIAL_TEXTS[:-1], r"a\x07b", "$a_$ <i>.wav, channel 0"}
    assert expected <= set(read_svg_texts(tmp_path / "a.svg"))


def test_fallback_font_is_used_and_missing_glyph_is_reported(tmp_path, cli):
    default_font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    assert not default_font.get_char_index(ord("\u306e"))  # matplotlib's bundled STIX font has it
    options = ["--transcript", write_transcript(["\u306e", "\U00016b00"], tmp_path / "a.json")]
    stderr = cli("plot", "spectrogram", STORM, *options, "-o", tmp_path / "a.PDF").stderr
    assert "\u306e" not in stderr
    assert (tmp_path / "a.PDF").read_bytes().startswith(b"%PDF")
    if not any("Hmong" in font.name for font in font_manager.fontManager.ttflist):
        assert "No installed font has \U00016b00" in stderr


def test_plotting_imports_neither_pyplot_nor_torch(tmp_path):
    script = (
        "import sys; from speechseq import plots\n"
        "plots.save(plots.spectrogram(sys.argv[1], words=False), sys.argv[2], dpi=50)\n"
        "assert not {'matplotlib.pyplot', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, STORM, tmp_path / "a.png"], check=True)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["spectrogram", STORM, "-o", "a.wav"], 2, "one of png, svg, pdf"),
        (["spectrogram", STORM, "--at", "0-31"], 2, "to 30 s"),
        (["spectrogram", STORM, "--at", "20-21"], 1, "ends before"),
        (["spectrogram", STORM, "--channel", "1"], 1, "has no channel 1"),
        (["spectrogram", STORM, "--no-words", "--language", "es"], 2, "only one of"),
        (["spectrogram", STORM, "--transcript", DEMO / "text.tsv"], 1, "must have times"),
        (["spectrogram", STORM, "-i", "INDEX"], 1, "has no words in the index"),
        (["spectrogram", LIGHTHOUSE, "-i", "INDEX"], 1, "is not in the index"),
        (["dtw", LIGHTHOUSE, "-i", "INDEX", "--rank", "5000"], 1, "has only"),
        (["map", "-i", "nowhere"], 1, "there is no index"),
        (["map", "-i", "INDEX", "--word", "a"], 1, "has no words"),
        (
            ["map", "-i", "INDEX", "--points", "1000000"],
            2,
            "points must be from 5 to 5000, got 1000000",
        ),
    ],
)
def test_invalid_arguments_preserve_existing_output(
    demo_index, tmp_path, cli, arguments, code, cause
):
    (output := tmp_path / "a.png").write_text("earlier")
    command, *rest = (demo_index.folder if a == "INDEX" else a for a in arguments)
    assert cause in cli("plot", command, "-o", output, "--overwrite", *rest, code=code).stderr
    assert output.read_text() == "earlier"
