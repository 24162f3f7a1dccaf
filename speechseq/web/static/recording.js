// The view of one recording: player, timeline, transcript and selection. Times are in seconds.

import { fetchJson, indexSummary } from "./api.js";
import { AudioChunkCache } from "./audio-chunks.js";
import {
  createButton,
  createElement,
  createEmptyState,
  createIcon,
  createIconButton,
  createParagraph,
  formatSentence,
  loadContent,
  setChildren,
  setIcon,
  showToast,
} from "./dom.js";
import { clamp, formatTimestamp, getRelativeDirectory } from "./format.js";
import { playAudio, stopPlayback } from "./player.js";
import { searchBySpan } from "./search.js";
import { createIndexCommand } from "./states.js";
import { Timeline } from "./timeline.js";
import { TranscriptPanel } from "./transcript.js";

const MIN_SPAN_S = 0.1;
const SEEK_DEBOUNCE_MS = 40; // Avoids a request for each position that a slider drag passes.
const MIN_PEAK = 0.03; // Limits the normalization gain, so that silence is not amplified to noise.

/**
 * Create the view of a recording from the parameters of its route.
 * @param {string} recordingId
 * @param {...string} selectionParameters Optional start, end and channel of the initial selection.
 */
export function createRecordingView(recordingId, ...selectionParameters) {
  const [start, end, channel] = selectionParameters.map(Number);
  const abortController = new AbortController();
  const view = {
    element: createElement("div.recording-view"),
    onUnmount: () => abortController.abort(),
  };
  loadContent(view.element, "the recording", async () => {
    const recording = await fetchJson(`recordings/${encodeURIComponent(recordingId)}`);
    if (!recording.duration)
      return createEmptyState(
        "waveform",
        "This recording is empty",
        createParagraph(recording.name),
      );
    const player = new RecordingPlayer(recording, abortController.signal);
    view.keyboardShortcuts = player.keyboardShortcuts;
    if (start >= 0 && end > start)
      player.setSelection({ span: [start, end], channel: channel || 0 });
    player.seekTo(start || 0);
    player.timeline.renderViewport();
    return player.elements;
  });
  return view;
}

/** Keeps playback, the timeline, the transcript and the selection synchronized. */
class RecordingPlayer {
  #positionLabel = createElement("time.position");
  #selectionInfo = createElement("span.selection-info");
  #loadError = createElement("p.warning", { hidden: true, role: "alert" });
  #playbackToken = null;
  currentTime = 0;

  constructor(recording, signal) {
    this.recording = recording;
    this.chunkCache = new AudioChunkCache(recording);
    // The channel of the most recent click or selection.
    this.activeChannel = this.chunkCache.channelNumbers[0];
    const handlers = {
      onSeek: (time, forceScroll) => this.seekTo(time, forceScroll),
      onSelect: (selection) => this.setSelection(selection),
    };
    this.timeline = new Timeline(this.chunkCache, {
      ...handlers,
      onLaneClick: (channel) => (this.activeChannel = channel),
      onLoadEnd: (error) => this.#renderLoadError(error),
    });
    this.playButton = createIconButton(".round.primary", "play", "Play or pause (Space)", () =>
      this.togglePlayback(),
    );
    this.playSelectionButton = createButton(
      "",
      "play",
      "Play selection",
      () => this.playSelection(),
      "Play the selection (Shift+Space)",
    );
    this.searchButton = createButton(
      ".primary",
      "search",
      "Search for this sound",
      () => this.searchSelection(),
      "Enter",
    );
    this.playerCard = createElement(
      "section.card.player",
      { ariaLabel: "Player" },
      this.#createTransportBar(),
      this.timeline.element,
      createElement(
        "div.selection-bar",
        {},
        this.#selectionInfo,
        createElement("div.actions", {}, this.playSelectionButton, this.searchButton),
      ),
    );
    const transcriptContainer = createElement("div.transcript-container");
    const corruptionWarning =
      recording.damage &&
      createElement("p.warning", {}, createIcon("alert"), formatSentence(recording.damage));
    this.elements = [this.#loadError, corruptionWarning, this.playerCard, transcriptContainer];
    this.setSelection(null);
    loadContent(transcriptContainer, "the transcript", async () => {
      const lines = await fetchJson(`recordings/${recording.id}/transcript`);
      if (!lines.length || signal.aborted) return createMissingTranscriptState();
      this.transcriptPanel = new TranscriptPanel(lines, handlers, signal);
      requestAnimationFrame(() => this.transcriptPanel.highlightTime(this.currentTime, true));
      return this.transcriptPanel.element;
    });
  }

  /** Key handlers, by lowercase `KeyboardEvent.key`. */
  get keyboardShortcuts() {
    const seekByStep = ({ shiftKey }, direction) =>
      this.seekTo(this.currentTime + direction * (shiftKey ? 60 : 5));
    return {
      " ": ({ shiftKey }) => (shiftKey ? this.playSelection() : this.togglePlayback()),
      arrowleft: (event) => seekByStep(event, -1),
      arrowright: (event) => seekByStep(event, 1),
      "+": () => this.timeline.scaleViewport(0.5),
      "=": () => this.timeline.scaleViewport(0.5),
      "-": () => this.timeline.scaleViewport(2),
      i: () => this.#moveSelectionBoundary("start"),
      o: () => this.#moveSelectionBoundary("end"),
      enter: () => this.searchButton.click(),
    };
  }

  /** Move the playhead to `time`. With `forceScroll`, the transcript always scrolls to it. */
  seekTo(time, forceScroll = true) {
    this.#setCurrentTime(clamp(time, 0, this.recording.duration), true, forceScroll);
    if (this.#playbackToken) this.#playSpan(this.currentTime, this.recording.duration);
  }

  togglePlayback() {
    const { duration } = this.recording;
    if (this.#playbackToken) return stopPlayback();
    this.#setCurrentTime(this.currentTime < duration - 0.01 ? this.currentTime : 0, true);
    this.#playSpan(this.currentTime, duration);
  }

  playSelection() {
    if (!this.selection) return;
    const { span, channel } = this.selection;
    this.#setCurrentTime(span[0], true, false);
    this.#playSpan(...span, this.chunkCache.channelNumbers.indexOf(channel));
  }

  /** @param {?{span: number[], channel: number, text?: string}} selection Null clears it. */
  setSelection(selection) {
    this.selection = selection;
    this.activeChannel = selection?.channel ?? this.activeChannel;
    this.timeline.highlightSelection(selection);
    const [start, end] = selection?.span ?? [0, 0];
    if (selection?.text && !this.#playbackToken) this.#setCurrentTime(start, true, false);
    const isTooLong = end - start > indexSummary.max_query_s;
    this.playSelectionButton.disabled = end - start < MIN_SPAN_S;
    this.searchButton.disabled = this.playSelectionButton.disabled || isTooLong;
    const spanLabel = isTooLong
      ? `Select ${indexSummary.max_query_s} s at most`
      : `${formatTimestamp(start, 2)} – ${formatTimestamp(end, 2)}`;
    setChildren(
      this.#selectionInfo,
      selection
        ? [
            selection.text && createElement("q", { dir: "auto" }, selection.text),
            createElement("span", {}, spanLabel),
          ]
        : "Drag over the waveform, or select words, to search for their sound",
    );
  }

  searchSelection() {
    const { span, channel, text } = this.selection;
    searchBySpan(this.recording, span, channel, text);
  }

  #createTransportBar() {
    const { recording } = this;
    const directory = getRelativeDirectory(recording);
    const metadata = createElement(
      "div.metadata",
      {},
      createElement("span", {}, this.#positionLabel, ` / ${formatTimestamp(recording.duration)}`),
      directory && createElement("span.directory", {}, directory),
    );
    const heading = createElement("h1.name", { title: recording.folder }, recording.name);
    return createElement(
      "div.transport",
      {},
      this.playButton,
      createElement("div.audio-info", {}, heading, metadata),
      createIconButton(".borderless", "minus", "Zoom out (−)", () =>
        this.timeline.scaleViewport(2),
      ),
      createIconButton(".borderless", "plus", "Zoom in (+)", () =>
        this.timeline.scaleViewport(0.5),
      ),
    );
  }

  /** Move the selection's "start" or "end" `boundary` to the playhead. */
  #moveSelectionBoundary(boundary) {
    const time = this.currentTime;
    const [start, end] = this.selection?.span ?? [time, time];
    const span = boundary === "start" ? [time, Math.max(end, time)] : [Math.min(start, time), time];
    this.setSelection({ span, channel: this.activeChannel });
  }

  #setCurrentTime(time, isSeek, forceScroll = isSeek) {
    this.currentTime = time;
    this.#positionLabel.textContent = formatTimestamp(time, 1);
    this.timeline.setPlayhead(time, isSeek);
    this.transcriptPanel?.highlightTime(time, forceScroll);
  }

  /** Play the channel at `channelIndex`, or all channels if it is negative. */
  async #playSpan(start, end, channelIndex = -1) {
    const token = (this.#playbackToken = {});
    const loadChunkAt = async (time) => {
      if (time === start && !this.chunkCache.getCachedChunks(time, time + 1)[0]) {
        await new Promise((resolve) => setTimeout(resolve, SEEK_DEBOUNCE_MS));
        if (this.#playbackToken !== token) return null;
      }
      const chunk = await this.chunkCache.loadChunkAt(time);
      if (!this.#loadError.hidden) this.timeline.renderViewport();
      return channelIndex < 0 ? chunk : { ...chunk, channels: [chunk.channels[channelIndex]] };
    };
    const getPeak = () => Math.max(MIN_PEAK, this.chunkCache.peak);
    const onTimeUpdate = (time) => this.#setCurrentTime(time, false);
    this.#renderPlaybackState(true);
    await playAudio({ loadChunkAt, start, end, getPeak, onTimeUpdate }).catch((error) =>
      showToast(error.message),
    );
    if (this.#playbackToken !== token) return;
    this.#playbackToken = null;
    this.#renderPlaybackState(false);
  }

  #renderPlaybackState(isPlaying) {
    this.playerCard.classList.toggle("playing", isPlaying);
    setIcon(this.playButton, isPlaying ? "pause" : "play");
  }

  #renderLoadError(error) {
    this.#loadError.hidden = !error;
    this.playerCard.classList.toggle("audio-unavailable", Boolean(error));
    const retryButton = createButton(".borderless", "refresh", "Try again", () =>
      this.timeline.renderViewport(),
    );
    setChildren(
      this.#loadError,
      error && [
        createIcon("alert"),
        createElement("span", {}, formatSentence(error.message)),
        retryButton,
      ],
    );
  }
}

const createMissingTranscriptState = () =>
  createEmptyState(
    "text",
    "No transcript",
    createParagraph(
      "You can still search for any span of the waveform. To add transcripts to the index, run:",
    ),
    createIndexCommand("--transcribe"),
  );
