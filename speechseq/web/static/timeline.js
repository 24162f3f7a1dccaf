// An overview of a recording's speech segments, and a zoomable viewport. Times are in seconds.

import { createElement, createSvgElement, setChildren } from "./dom.js";
import { clamp, formatTimestamp } from "./format.js";
import { Waveform } from "./waveform.js";

const COLUMN_COUNT = 1000;
const MIN_VIEWPORT_S = 2;
const INITIAL_VIEWPORT_S = 16;
const MAX_VIEWPORT_S = 128;
const TICK_INTERVALS_S = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60];
const MIN_TICK_SPACING_PX = 90;
// Position of the playhead after the viewport scrolls to it, as a fraction of the viewport.
const PLAYBACK_SCROLL_FRACTION = 0.15;
const SEEK_SCROLL_FRACTION = 0.4;

/** The overview, one waveform lane for each channel, and a time ruler. */
export class Timeline {
  #viewportIndicator = createElement("div.viewport-indicator");
  #ruler = createElement("div.ruler", { ariaHidden: true });
  #isLoading = false;
  #playheadTime = 0;
  viewportStart = 0;

  /**
   * @param {import("./audio-chunks.js").AudioChunkCache} chunkCache
   * @param {object} handlers
   * @param {(time: number) => void} handlers.onSeek
   * @param {(selection: {span: number[], channel: number}) => void} handlers.onSelect
   * @param {(channel: number) => void} handlers.onLaneClick
   * @param {(error?: Error) => void} handlers.onLoadEnd Called after each attempt to load audio.
   */
  constructor(chunkCache, { onSeek, onSelect, onLaneClick, onLoadEnd }) {
    const { duration, channels } = chunkCache.recording;
    Object.assign(this, { chunkCache, duration, onLoadEnd });
    this.viewportDuration = Math.min(duration, INITIAL_VIEWPORT_S);
    this.waveforms = channels.map(
      ({ channel }) =>
        new Waveform(COLUMN_COUNT, { onSeek, onSelect: (span) => onSelect({ span, channel }) }),
    );
    const createLane = ({ channel }, channelIndex) =>
      createElement(
        "div",
        { onpointerdown: () => onLaneClick(channel) },
        this.waveforms[channelIndex].element,
        (channels.length > 1 || channel > 0) && createElement("span.tag", {}, `channel ${channel}`),
      );
    const lanes = createElement("div.lanes", {}, channels.map(createLane));
    lanes.onwheel = (event) => this.#handleWheel(event);
    this.slider = createElement("input", {
      type: "range",
      max: duration,
      step: "any",
      value: 0,
      ariaLabel: "Position",
    });
    this.slider.oninput = () => onSeek(this.slider.valueAsNumber);
    const overview = createElement(
      "div.overview",
      {},
      createSpeechOverview(channels, duration),
      this.#viewportIndicator,
      this.slider,
    );
    this.element = createElement("div.timeline", {}, overview, lanes, this.#ruler);
    new ResizeObserver(() => this.#drawRuler()).observe(this.#ruler);
  }

  get viewportEnd() {
    return this.viewportStart + this.viewportDuration;
  }

  /** Move the playhead. The viewport follows it if `isSeek`, or if it was visible before. */
  setPlayhead(time, isSeek) {
    const isVisible = (position) => position >= this.viewportStart && position <= this.viewportEnd;
    const shouldScroll = !isVisible(time) && (isSeek || isVisible(this.#playheadTime));
    this.slider.value = this.#playheadTime = time;
    this.slider.ariaValueText = formatTimestamp(time);
    const fraction = isSeek ? SEEK_SCROLL_FRACTION : PLAYBACK_SCROLL_FRACTION;
    if (shouldScroll) this.renderViewport(time - this.viewportDuration * fraction);
    this.waveforms.forEach((waveform) => waveform.setPlayhead(time));
  }

  /** Highlight `selection.span` in the lane of `selection.channel`. Null clears the highlight. */
  highlightSelection(selection) {
    this.waveforms.forEach((waveform, channelIndex) => {
      const isSelected = this.chunkCache.channelNumbers[channelIndex] === selection?.channel;
      waveform.highlightSpan(isSelected ? selection.span : null);
    });
  }

  /** Multiply the viewport's duration by `factor`, around the playhead if it is visible. */
  scaleViewport(factor) {
    const playheadFraction = (this.#playheadTime - this.viewportStart) / this.viewportDuration;
    const pivotFraction = playheadFraction >= 0 && playheadFraction <= 1 ? playheadFraction : 0.5;
    const pivotTime = this.viewportStart + pivotFraction * this.viewportDuration;
    this.viewportDuration = Math.min(
      this.duration,
      clamp(this.viewportDuration * factor, MIN_VIEWPORT_S, MAX_VIEWPORT_S),
    );
    this.renderViewport(pivotTime - pivotFraction * this.viewportDuration);
  }

  /** Scroll the viewport to `start`, redraw it, and load its missing audio. */
  renderViewport(start = this.viewportStart) {
    this.viewportStart = clamp(start, 0, this.duration - this.viewportDuration);
    const toPercentage = (seconds) => `${(100 * seconds) / this.duration}%`;
    this.#viewportIndicator.style.left = toPercentage(this.viewportStart);
    this.#viewportIndicator.style.width = toPercentage(this.viewportDuration);
    this.#drawRuler();
    this.#drawWaveforms();
    this.#loadVisibleChunks();
  }

  #drawWaveforms() {
    const chunks = this.chunkCache.getCachedChunks(this.viewportStart, this.viewportEnd);
    this.waveforms.forEach((waveform, channelIndex) => {
      waveform.drawChunks(this.viewportStart, this.viewportEnd, chunks, channelIndex);
      waveform.setPlayhead(this.#playheadTime);
    });
  }

  /** Load one chunk at a time, always for the current viewport, so scrolling queues no requests. */
  async #loadVisibleChunks() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    const findMissingChunk = () =>
      [...this.chunkCache.iterateChunkStarts(this.viewportStart, this.viewportEnd)].find(
        (start) => !this.chunkCache.getCachedChunks(start, start + 1)[0],
      );
    try {
      for (let start = findMissingChunk(); start !== undefined; start = findMissingChunk()) {
        await this.chunkCache.loadChunkAt(start);
        this.#drawWaveforms();
      }
      this.#drawWaveforms();
      this.onLoadEnd();
    } catch (error) {
      this.onLoadEnd(error);
    }
    this.#isLoading = false;
  }

  #drawRuler() {
    const minInterval =
      (this.viewportDuration * MIN_TICK_SPACING_PX) / (this.#ruler.clientWidth || COLUMN_COUNT);
    const interval =
      TICK_INTERVALS_S.find((value) => value >= minInterval) ?? TICK_INTERVALS_S.at(-1);
    const firstTickTime = Math.ceil(this.viewportStart / interval) * interval;
    const ticks = [];
    for (let time = firstTickTime; time < this.viewportEnd - minInterval / 2; time += interval) {
      const tick = createElement("span", {}, formatTimestamp(time, interval < 1 ? 2 : 0));
      tick.style.left = `${(100 * (time - this.viewportStart)) / this.viewportDuration}%`;
      ticks.push(tick);
    }
    setChildren(this.#ruler, ticks);
  }

  #handleWheel(event) {
    event.preventDefault();
    const deltaPx = (event.deltaX || event.deltaY) * (event.deltaMode ? 30 : 1);
    if (event.ctrlKey) {
      this.scaleViewport(2 ** clamp(deltaPx / 100, -0.5, 0.5));
    } else {
      const offset = (deltaPx / event.currentTarget.clientWidth) * this.viewportDuration;
      this.renderViewport(this.viewportStart + offset);
    }
  }
}

/** Draw each speech segment as a rectangle, with one row for each channel. */
function createSpeechOverview(channels, duration) {
  const toColumn = (time) => ((time / duration) * COLUMN_COUNT).toFixed(2);
  const pathData = channels
    .flatMap(({ speech }, row) =>
      speech.map(
        ([start, end]) =>
          `M${toColumn(start)} ${row + 0.2}H${toColumn(end)}v.6H${toColumn(start)}z`,
      ),
    )
    .join("");
  const attributes = {
    viewBox: `0 0 ${COLUMN_COUNT} ${channels.length}`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: pathData }));
}
