// The waveform of one channel. Times are in seconds.

import { SAMPLE_RATE } from "./audio-chunks.js";
import { createElement, createSvgElement } from "./dom.js";
import { clamp } from "./format.js";

const DRAG_THRESHOLD_PX = 4;
const VIEWBOX_HEIGHT = 100;

/** An SVG amplitude envelope with a highlighted span and a playhead. */
export class Waveform {
  #envelopePath = createSvgElement("path");
  #highlightPath = createSvgElement("path", { class: "highlight-path" });
  #highlightRegion = createElement("div.highlight-region", { hidden: true });
  #playhead = createElement("div.playhead", { hidden: true });
  #columnHeights = [];
  #highlightedSpan = null;

  /**
   * @param {number} columnCount Horizontal resolution.
   * @param {object} handlers
   * @param {(time: number) => void} handlers.onSeek Called on a click.
   * @param {(span: number[], isFinal: boolean) => void} [handlers.onSelect] Called during a drag,
   *   and with `isFinal` on release. If omitted, selection is disabled.
   */
  constructor(columnCount, { onSeek, onSelect }) {
    this.columnCount = columnCount;
    const attributes = {
      viewBox: `0 0 ${columnCount} ${VIEWBOX_HEIGHT}`,
      preserveAspectRatio: "none",
      "aria-hidden": true,
    };
    const svg = createSvgElement("svg", attributes, this.#envelopePath, this.#highlightPath);
    this.element = createElement(
      "div.waveform.loading",
      {},
      this.#highlightRegion,
      svg,
      this.#playhead,
    );
    this.element.classList.toggle("selectable", Boolean(onSelect));
    this.element.onpointerdown = (event) => {
      if (event.button === 0) this.#trackPointer(event, onSeek, onSelect);
    };
  }

  /** Draw channel `channelIndex` from `start` to `end`. Chunks not yet loaded are undefined. */
  drawChunks(start, end, chunks = [], channelIndex = 0) {
    Object.assign(this, { start, end });
    const amplitudes = new Float32Array(this.columnCount); // Peak to peak.
    const samplesPerColumn = ((end - start) * SAMPLE_RATE) / this.columnCount;
    for (const chunk of chunks.filter(Boolean)) {
      const samples = chunk.channels[channelIndex];
      const offset = (start - chunk.start) * SAMPLE_RATE;
      amplitudes.forEach((amplitude, column) => {
        const startIndex = Math.max(0, Math.floor(offset + column * samplesPerColumn));
        const endIndex = Math.min(samples.length, offset + (column + 1) * samplesPerColumn);
        let [min, max] = [Infinity, -Infinity];
        for (let i = startIndex; i < endIndex; i++) {
          min = Math.min(min, samples[i]);
          max = Math.max(max, samples[i]);
        }
        amplitudes[column] = Math.max(amplitude, max - min);
      });
    }
    const fullScale =
      Math.max(...amplitudes, ...chunks.map((chunk) => (chunk?.peak ?? 0) / 2)) || 1;
    this.#columnHeights = [...amplitudes].map(
      (amplitude) => 1.5 + (amplitude / fullScale) ** 0.8 * (VIEWBOX_HEIGHT - 10),
    );
    this.#envelopePath.setAttribute("d", this.#buildPathData(0, this.columnCount));
    this.element.classList.toggle("loading", !chunks.some(Boolean));
    this.highlightSpan(this.#highlightedSpan);
  }

  /** Highlight `span`, which is [start, end]. Null clears the highlight. */
  highlightSpan(span) {
    this.#highlightedSpan = span;
    const [left, right] = (span ?? [0, 0]).map((time) => clamp(this.#timeToFraction(time), 0, 1));
    this.#highlightRegion.hidden = !(right > left);
    this.#highlightRegion.style.left = `${100 * left}%`;
    this.#highlightRegion.style.width = `${100 * (right - left)}%`;
    const toColumn = (fraction) => Math.round(fraction * this.#columnHeights.length) || 0;
    this.#highlightPath.setAttribute("d", this.#buildPathData(toColumn(left), toColumn(right)));
  }

  /** Move the playhead to `time`, or hide it if `time` is omitted or out of range. */
  setPlayhead(time) {
    const fraction = this.#timeToFraction(time);
    this.#playhead.hidden = !(fraction >= 0 && fraction <= 1);
    this.#playhead.style.left = `${100 * fraction}%`;
  }

  #timeToFraction(time) {
    return (time - this.start) / (this.end - this.start);
  }

  #buildPathData(startColumn, endColumn) {
    const heights = this.#columnHeights.slice(startColumn, endColumn);
    const getEdgePoints = (sign) =>
      heights.map(
        (height, i) =>
          `${startColumn + i + 0.5} ${((VIEWBOX_HEIGHT + sign * height) / 2).toFixed(1)}`,
      );
    const points = [...getEdgePoints(-1), ...getEdgePoints(1).reverse()];
    return points.length ? `M${points.join("L")}z` : "";
  }

  #trackPointer(downEvent, onSeek, onSelect) {
    const { element } = this;
    const getPointerTime = ({ clientX }) => {
      const { left, width } = element.getBoundingClientRect();
      const time = this.start + clamp((clientX - left) / width, 0, 1) * (this.end - this.start);
      return Math.round(time * 1000) / 1000;
    };
    const anchorTime = getPointerTime(downEvent);
    const getDragSpan = (event) => [anchorTime, getPointerTime(event)].sort((a, b) => a - b);
    let isDragging = false;
    element.setPointerCapture(downEvent.pointerId);
    element.onpointermove = (event) => {
      isDragging ||=
        Boolean(onSelect) && Math.abs(event.clientX - downEvent.clientX) > DRAG_THRESHOLD_PX;
      if (isDragging) onSelect(getDragSpan(event), false);
    };
    element.onpointerup = (event) =>
      isDragging ? onSelect(getDragSpan(event), true) : onSeek(anchorTime);
    element.onlostpointercapture = () => (element.onpointermove = element.onpointerup = null);
  }
}
