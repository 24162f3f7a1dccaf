"""End-to-end tests of the web page in Chromium, against `speechseq serve`."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import speechseq
from tests.support.audio import LIGHTHOUSE, load_speech, make_noise, save_audio
from tests.support.web import LIGHTHOUSE_SPANS, MARKUP, STORM_S, make_archive

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
expect.set_options(timeout=20_000)
CHROMIUM_FLAGS = """--disable-background-networking --disable-component-update --disable-sync
    --disable-default-apps --no-pings --use-fake-device-for-media-stream""".split()
# Records the start time, duration and peak of each scheduled audio buffer.
PLAYBACK_SPY = """
window.playedBuffers = [];
const originalStart = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  const peak = this.buffer.getChannelData(0).reduce((a, b) => Math.max(a, Math.abs(b)));
  playedBuffers.push({ start: when, duration: this.buffer.duration, peak });
  originalStart.call(this, when);
};
"""
LOADED_LANE = ".lanes .waveform:not(.loading)"


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    return make_archive(tmp_path_factory.mktemp("archive")).folder.parent


@contextmanager
def run_server(index_directory, port=0):
    """Yield the server's URL, then assert that it exits cleanly and leaves no temporary files."""
    command = [sys.executable, "-m", "speechseq", "serve", "-i", index_directory, f"--port={port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with TemporaryDirectory() as temporary_directory:
        environment = os.environ | {"TMPDIR": temporary_directory}
        with subprocess.Popen(command, env=environment, **pipes) as server:
            try:
                yield server.stdout.readline().strip()
            finally:
                server.terminate()
            assert "Traceback" not in server.stderr.read()
        assert server.returncode == 0
        assert not any(Path(temporary_directory).glob("speechseq-*"))


@pytest.fixture(scope="module")
def server_url(archive_directory):
    with run_server(archive_directory / "index") as url:
        yield url


@pytest.fixture(scope="module")
def browser(archive_directory):
    samples = np.concatenate([load_speech("lighthouse", "queries"), make_noise(30)])
    microphone_path = save_audio(archive_directory / "microphone.wav", samples)
    flags = [*CHROMIUM_FLAGS, f"--use-file-for-fake-audio-capture={microphone_path}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, server_url):
    """Fail the test on a script error, native dialog, CSP violation or cross-origin request."""
    origin, errors = server_url.partition("?")[0], []
    assert origin.startswith("http://127.0.0.1:")
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(PLAYBACK_SPY)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", lambda log: "Content Security" in log.text and errors.append(log.text))
        page.on("request", lambda request: origin[:-1] in request.url or errors.append(request.url))
        page.goto(server_url)
        page.click("text=Type it")
        yield page
    assert not errors


def drop_file(page, path):
    """Drag the file at `path` onto the window and drop it."""
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        event = {"type": event_type, "x": 300, "y": 300, "data": data}
        devtools.send("Input.dispatchDragEvent", event)


def select_span(page, waveform, start_fraction, end_fraction):
    """Drag the mouse between two fractions of the width of `waveform`."""
    box = waveform.bounding_box()
    center_y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + start_fraction * box["width"], center_y)
    page.mouse.down()
    page.mouse.move(box["x"] + end_fraction * box["width"], center_y, steps=3)
    page.mouse.up()


def expect_lighthouse_hits(page):
    expect(page.locator(".hit").nth(3)).to_be_attached()
    top_names = page.locator(".hit .name").all_text_contents()[:3]
    assert sorted(top_names) == [f"caf\\udce9 {MARKUP}.opus", "harbour.opus", "long.mka"]


def open_recording(page, name):
    page.click("nav >> text=Recordings")
    page.fill(".list-header input", name)
    expect(page.locator(".link-list .name")).to_contain_text([name])
    expect(page.locator(".link-list li")).to_have_count(1)
    page.click(".link-list a")
    expect(page.locator(LOADED_LANE).first).to_be_visible()


def search_file(page, path):
    with page.expect_response("**/api/search*"):
        page.set_input_files("#file-input", path)
    expect(page.locator(".hit[aria-current]")).to_be_visible()


def set_term(page, term):
    page.fill("#term-input", term)
    page.keyboard.press("Enter")


def test_dropped_clip_supports_playback_feedback_and_export(page):
    drop_file(page, LIGHTHOUSE)
    hits, selected_hit = page.locator(".hit"), page.locator(".hit[aria-current]")
    expect(hits.first).to_contain_class("playing")
    expect_lighthouse_hits(page)
    (buffer,) = page.evaluate("playedBuffers")
    assert 1.9 < buffer["duration"] < 2.6
    assert buffer["peak"] == pytest.approx(0.9)
    harbour_hit = hits.filter(has_text="harbour.opus").first
    expect(harbour_hit.locator("mark")).to_contain_text("lighthouse")
    expect(harbour_hit.locator(".hit-context")).to_contain_text(MARKUP)
    expect(harbour_hit.locator(".highlight-path")).to_have_attribute("d", re.compile(r"^M\d"))
    assert not page.locator("main img").count()

    irrelevant_id = selected_hit.locator(".name").get_attribute("href").split("/")[1]
    for key in ("n", "y", "ArrowDown", "k"):
        page.keyboard.press(key)
    expect(hits.nth(2)).to_contain_class("playing")
    page.fill("#term-input", "beacon")
    with page.expect_response("**/api/search*"):
        page.keyboard.press("Enter")
    expect(page.locator(".judgment-counts")).to_have_text("1 right1 wrong")
    page.keyboard.press("a")
    expect(page.locator(".list-header")).to_contain_text("from marks")
    expect(hits.first.locator(".relevant")).to_have_attribute("aria-pressed", "true")
    expect(hits.last).to_contain_class("judged-irrelevant")
    assert irrelevant_id in hits.last.locator(".name").get_attribute("href")

    page.click("nav >> text=Marks")
    page.reload()
    expect(page.locator(".link-list .name")).to_have_text(["beacon"])
    page.click(".link-list a")
    expect(hits).to_have_count(2)
    page.click(".menu summary")
    with page.expect_download() as download:
        page.click("text=JSON Lines")
    assert json.loads(download.value.path().read_text())["query"] == "beacon"


def test_microphone_query_works_once_permission_is_granted(page):
    page.click("#record-button")
    expect(page.locator("#toast")).to_contain_text("microphone")
    page.context.grant_permissions(["microphone"])
    page.click("#record-button")
    expect(page.locator("#microphone-status time")).to_have_text(re.compile(r"0:(0[3-9]|[12])"))
    page.keyboard.press("m")
    expect_lighthouse_hits(page)


def test_waveform_and_transcript_selections_start_searches(page):
    open_recording(page, "call")
    select_span(page, page.locator(".lanes .waveform").nth(1), 0.15, 0.3)
    page.keyboard.press("Enter")
    expected_info = re.compile("call.wav0:01.*channel 1")
    expect(page.locator(".hit .audio-info").first).to_contain_text(expected_info)

    open_recording(page, "harbour")
    expect(page.locator(".transcript")).to_contain_text(MARKUP)
    page.dblclick(".word >> text=lighthouse")
    start, end = LIGHTHOUSE_SPANS["harbour"]
    expected_selection = re.compile(f"^lighthouse0:0{start}0 . 0:0{end}$")
    expect(page.locator(".selection-info")).to_have_text(expected_selection)
    page.click(".selection-bar .primary")
    expect_lighthouse_hits(page)
    with page.expect_request("**/api/search*") as request:
        select_span(page, page.locator(".query-card .waveform"), 0.5, 1)
    assert request.value.post_data_json["examples"][0]["at"][0] == pytest.approx(2.125, abs=0.02)


def test_long_recording_opens_at_hit_and_transcript_tracks_playback(page):
    page.keyboard.type("late3 words\n")
    expect(page.locator(".hit.playing")).to_contain_text("3:00:")
    page.keyboard.press("Enter")
    expect(page.locator(".word.active")).to_be_in_viewport()
    assert page.locator(".word").count() < 500  # The transcript has 11,000 words.
    page.keyboard.press("Space")
    active_line = page.locator(".transcript-line.active")
    expect(active_line).to_contain_text(re.compile("Late([6-9]|1)"))
    expect(active_line).to_be_in_viewport()
    page.keyboard.press("Space")
    _, first_buffer, second_buffer, *_ = page.evaluate("playedBuffers")
    assert first_buffer["duration"] == pytest.approx(15 - (STORM_S + 3) % 15, abs=0.01)
    assert second_buffer["start"] >= first_buffer["start"] + first_buffer["duration"] - 1e-6

    page.locator(".overview input").fill("3602")
    expect(active_line).to_contain_text("number 720 ")
    expect(active_line).to_be_in_viewport()


def test_error_states_show_cause_and_fit_narrow_viewport(page, archive_directory):
    def expect_state(selector, text):
        expect(page.locator(selector).first).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.set_viewport_size({"width": 360, "height": 700})
    expect_state(".welcome", "Find where it is said")
    page.keyboard.type("umbrella\n")
    expect_state(".empty-state", "No transcript contains this text")
    page.set_input_files("#file-input", archive_directory / "texts/harbour.json")
    expect_state(".error", "harbour.json: not an audio or video file")
    silence_path = save_audio(archive_directory / "silence.wav", make_noise(1))
    page.set_input_files("#file-input", silence_path)
    expect_state(".empty-state", "No speech was detected")

    moved_corpus = (archive_directory / "corpus").rename(archive_directory / "moved")
    page.set_input_files("#file-input", LIGHTHOUSE)
    expect_state(".hit .load-error", "unplugged")
    page.locator(".hit .name").first.click()
    expect_state(".warning", "unplugged")
    moved_corpus.rename(archive_directory / "corpus")
    page.click("text=Try again")
    expect(page.locator(LOADED_LANE)).to_be_visible()

    index_directory = archive_directory / "index"
    moved_store = (index_directory / "words.sqlite").rename(archive_directory / "words")
    page.fill("#query-text", "lighthouse")
    page.keyboard.press("Enter")
    expect_state(".search-view .empty-state", f"-i {index_directory} --transcribe")
    moved_store.rename(index_directory / "words.sqlite")
    page.context.set_offline(True)
    page.keyboard.press("Enter")
    expect_state(".error", "The server is not responding")
    page.context.set_offline(False)
    page.click("text=Try again")
    expect_state(".hit", "harbour.opus")


def test_rename_merge_and_delete_use_current_judgments(page, tmp_path):
    search_file(page, save_audio(tmp_path / "a/clip.wav", load_speech("lighthouse", "queries")))
    good_count = page.locator(".score.good").count()
    expect(page.locator(".list-header h2")).to_have_text(f"20 hits, {good_count} good")
    for key in "nyy":
        page.keyboard.press(key)
    expect(page.locator(".list-header h2")).to_have_text(f"19 hits, {good_count - 1} good")
    page.click("nav >> text=Marks")
    page.click(".link-list a:has-text('clip')")
    page.locator(".hit .relevant").nth(0).click()  # Toggles the judgment off.
    page.locator(".hit .irrelevant").nth(1).click()
    page.click("nav >> text=Search")
    expect(page.locator(".hit.judged-irrelevant")).to_have_count(2)
    with page.expect_response("**/api/search*"):
        set_term(page, "Tower")
    expect(page.locator(".judgment-counts")).to_have_text("0 right2 wrong")

    search_file(page, save_audio(tmp_path / "b/clip.wav", load_speech("village", "queries")))
    expect(page.locator("#term-input")).to_have_value("clip (2)")
    page.keyboard.press("y")
    set_term(page, "tower")
    page.click("dialog.choice >> text=Cancel")
    expect(page.locator("#term-input")).to_have_value("clip (2)")
    set_term(page, "tower")
    page.click("dialog.choice button:text('Merge')")
    expect(page.locator(".judgment-counts")).to_have_text("1 right2 wrong")

    page.click("nav >> text=Marks")
    page.click(".link-list a:has-text('Tower')")
    page.click("button:has-text('Rename')")
    page.keyboard.type("spire\n")
    expect(page.locator("main h1")).to_have_text("spire")
    page.click("button:has-text('Delete')")
    page.click("dialog.choice button:text('Delete')")
    expect(page).to_have_url(re.compile("#marks$"))
    page.click("nav >> text=Search")
    expect(page.locator("#term-input")).to_have_value("spire")
    expect(page.locator(".judgment-counts")).to_have_text("None yet")


def test_reload_keeps_query_and_no_cookie_has_token(page, server_url):
    page.keyboard.type("kept the lighthouse\n")
    expect(page.locator(".hit").first).to_contain_text("harbour.opus")
    page.reload()
    expect(page.locator(".hit").first).to_contain_text("harbour.opus")
    expect(page.locator("#query-text")).to_have_value("kept the lighthouse")
    search_file(page, LIGHTHOUSE)
    page.reload()
    expect_lighthouse_hits(page)
    expect(page.locator(".hit .waveform").first).not_to_contain_class("loading")
    assert server_url.partition("?token=")[2] not in page.url + str(page.context.cookies())


def test_selection_keys_use_clicked_lane(page):
    open_recording(page, "call")
    lane = page.locator(".lanes .waveform").nth(1)
    for key, x in [("i", 150), ("o", 300)]:
        lane.click(position={"x": x, "y": 30})
        page.keyboard.press(key)
    with page.expect_request("**/api/search*") as request:
        page.keyboard.press("Enter")
    assert request.value.post_data_json["examples"][0]["channel"] == 1


def test_page_recovers_from_restart_moved_recording_and_empty_index(browser, tmp_path):
    index = speechseq.Index(tmp_path / "my index", threads=1)
    index.add(save_audio(tmp_path / "old/storm.wav", load_speech("storm")))
    with browser.new_context() as context:
        page, other_page = context.new_page(), context.new_page()
        with run_server(index.folder) as url:
            page.goto(url)
            search_file(page, LIGHTHOUSE)
            page.keyboard.press("y")
            expect(page.locator(".judgment-counts")).to_have_text("1 right0 wrong")
        with run_server(index.folder, urlsplit(url).port) as url:
            page.keyboard.press("a")
            expect(page.locator(".error")).to_contain_text("new token")
            other_page.goto(url)
            expect(other_page.locator(".welcome")).to_be_visible()
            page.click(".error button")
            expect(page.locator(".list-header")).to_contain_text("from marks")
            expect(page.locator(".warning")).to_have_count(0)

            (tmp_path / "old").rename(tmp_path / "new")
            page.click("nav >> text=Recordings")
            page.click(".link-list a:has(.missing)")
            expect(page.locator(".warning")).to_contain_text(f"NEW_DIRECTORY -i '{index.folder}'")
            index.add(tmp_path / "new")
            page.click("nav >> text=Recordings")
            page.click(".link-list a:not(:has(.missing))")
            expect(page.locator(LOADED_LANE)).to_be_visible()

            index.remove(tmp_path / "new")
            page.fill("#query-text", "storm")
            page.keyboard.press("Enter")
            expect(page.locator(".empty-state")).to_contain_text("This index is empty")
            expect(page.locator(".empty-state pre")).to_contain_text(f"-i '{index.folder}'")
