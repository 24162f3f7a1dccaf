// A play button and a waveform for a few seconds of audio: a hit or the query.

import { fetchAudioChunk } from "./audio-chunks.js";
import {
  createElement,
  createIcon,
  createIconButton,
  formatSentence,
  setIcon,
  showToast,
} from "./dom.js";
import { playAudio, stopPlayback } from "./player.js";
import { Waveform } from "./waveform.js";

const COLUMN_COUNT = 220;

/** A playable excerpt of one channel. The caller inserts `playButton` and `waveform.element`. */
export class AudioExcerpt {
  #chunkPromise;
  #playbackToken;

  /**
   * @param {HTMLElement} container Has the class "playing" during playback.
   * @param {object} options
   * @param {string} options.source ID of a recording or clip.
   * @param {number} options.channel
   * @param {number[]} options.contextSpan Displayed [start, end], in seconds.
   * @param {number[]} [options.span] Highlighted [start, end], in seconds.
   * @param {Function} [options.onSelect] As for `Waveform`.
   */
  constructor(container, { source, channel, contextSpan, span, onSelect }) {
    Object.assign(this, { container, source, channel, contextSpan, span });
    const onSeek = (time) => this.playSpan([time, contextSpan[1]]);
    this.waveform = new Waveform(COLUMN_COUNT, { onSeek, onSelect });
    this.waveform.drawChunks(...contextSpan);
    this.waveform.highlightSpan(span);
    this.playButton = createIconButton(".round", "play", "Play (Space)", () =>
      this.togglePlayback(),
    );
  }

  /** Fetch and draw the audio once. Failures are not cached: a disk may be reconnected. */
  loadAudio() {
    this.#chunkPromise ??= fetchAudioChunk(this.source, ...this.contextSpan, [this.channel]).then(
      (chunk) => {
        this.#renderLoadError(null);
        this.waveform.drawChunks(...this.contextSpan, [chunk]);
        return chunk;
      },
      (error) => {
        this.#chunkPromise = null;
        this.#renderLoadError(error);
        throw error;
      },
    );
    return this.#chunkPromise;
  }

  /** Stop if this excerpt is playing; otherwise play `span`. */
  togglePlayback(span) {
    return this.#playbackToken ? stopPlayback() : this.playSpan(span);
  }

  /** Play from `start` to `end`, in seconds. The default is the whole excerpt. */
  async playSpan([start, end] = this.contextSpan) {
    const token = (this.#playbackToken = {});
    const onTimeUpdate = (time) => {
      if (!this.container.classList.contains("playing")) this.#renderPlaybackState(true);
      this.waveform.setPlayhead(time);
    };
    this.loadAudio().catch(() => {}); // Prefetch while the AudioContext resumes.
    await playAudio({ loadChunkAt: () => this.loadAudio(), start, end, onTimeUpdate }).catch(
      (error) => showToast(error.message),
    );
    if (this.#playbackToken !== token) return;
    this.#playbackToken = null;
    this.#renderPlaybackState(false);
    this.waveform.setPlayhead();
  }

  #renderPlaybackState(isPlaying) {
    this.container.classList.toggle("playing", isPlaying);
    setIcon(this.playButton, isPlaying ? "stop" : "play");
  }

  #renderLoadError(error) {
    const { element } = this.waveform;
    element.querySelector(".load-error")?.remove();
    if (!error) return;
    const title = formatSentence(error.message);
    element.append(
      createElement(
        "div.load-error",
        { title },
        createIcon("alert"),
        createElement("span", {}, title),
      ),
    );
  }
}
