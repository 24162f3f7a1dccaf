// A list of hits with keyboard navigation and lazy loading.

import { createElement, showToast } from "./dom.js";
import { HitRow } from "./hit.js";

const MAX_CONCURRENT_LOADS = 2;

/** An ordered list of `HitRow`s, of which at most one is selected. */
export class HitList {
  #loadQueue = [];
  #activeLoadCount = 0;
  #selectedIndex = -1;

  /**
   * @param {object[]} hits Hits or marks from the API.
   * @param {(hit: object, isRelevant: ?boolean) => Promise<*>} saveJudgment
   * @param {() => void} onJudgmentSaved Called after each successful save.
   */
  constructor(hits, saveJudgment, onJudgmentSaved) {
    Object.assign(this, { saveJudgment, onJudgmentSaved });
    this.rows = hits.map((hit, index) => {
      const row = new HitRow(hit, (isRelevant) => this.#judgeRow(row, isRelevant));
      row.element.addEventListener("focusin", () => this.#selectRow(index));
      return row;
    });
    this.element = createElement(
      "ol.card.hit-list",
      { ariaLabel: "Hits" },
      this.rows.map((row) => row.element),
    );
  }

  /** Load rows as they near the viewport. With `autoplay`, row `initialIndex` plays first. */
  async startLoading(initialIndex = 0, autoplay = false) {
    const initialRow = this.rows[initialIndex];
    if (initialRow && autoplay) {
      this.playRow(initialIndex);
      await initialRow.excerpt.loadAudio().catch(() => {});
    }
    const rowByElement = new Map(this.rows.map((row) => [row.element, row]));
    const observer = new IntersectionObserver(
      (entries) => {
        for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
          observer.unobserve(target);
          this.#loadQueue.push(rowByElement.get(target));
        }
        this.processLoadQueue();
      },
      { rootMargin: "300px" },
    );
    for (const { element } of this.rows) observer.observe(element);
  }

  /** Load the queued rows, unless the list is detached from the document. */
  processLoadQueue() {
    while (
      this.#activeLoadCount < MAX_CONCURRENT_LOADS &&
      this.#loadQueue.length &&
      this.element.isConnected
    ) {
      this.#activeLoadCount++;
      const row = this.#loadQueue.shift();
      row.loadDetails().then(() => {
        this.#activeLoadCount--;
        this.processLoadQueue();
      });
    }
  }

  /** Play, select and focus the row at `index`, if it exists. */
  playRow(index) {
    if (!this.rows[index]) return;
    this.rows[index].excerpt.playSpan();
    this.#selectRow(index);
    this.focusSelectedRow();
  }

  focusSelectedRow() {
    const element = this.rows[this.#selectedIndex]?.element;
    element?.focus({ preventScroll: true });
    element?.scrollIntoView({ block: "nearest" });
  }

  /** Key handlers for the selected row, by lowercase `KeyboardEvent.key`. */
  get keyboardShortcuts() {
    const row = this.rows[this.#selectedIndex];
    const playNext = () => this.playRow(this.#selectedIndex + 1);
    const playPrevious = () => this.playRow(this.#selectedIndex - 1);
    const judgeSelectedRow = (event, isRelevant) => {
      if (!row || event.repeat) return;
      this.#judgeRow(row, isRelevant);
      if (isRelevant !== null) playNext();
    };
    return {
      arrowdown: playNext,
      j: playNext,
      arrowup: playPrevious,
      k: playPrevious,
      y: (event) => judgeSelectedRow(event, true),
      n: (event) => judgeSelectedRow(event, false),
      u: (event) => judgeSelectedRow(event, null),
      " ": ({ shiftKey }) =>
        row ? row.excerpt.togglePlayback(shiftKey ? row.excerpt.span : undefined) : playNext(),
      enter: () => row?.recordingLink.click(),
    };
  }

  #selectRow(index) {
    this.rows[this.#selectedIndex]?.element.removeAttribute("aria-current");
    this.#selectedIndex = index;
    this.rows[index].element.ariaCurrent = true;
  }

  /** Update the row optimistically, and roll back if the save fails. */
  async #judgeRow(row, isRelevant) {
    const previousJudgment = row.hit.is_right;
    row.setJudgment(isRelevant);
    try {
      await this.saveJudgment(row.hit, isRelevant);
      this.onJudgmentSaved();
    } catch (error) {
      row.setJudgment(previousJudgment);
      showToast(`The mark was not saved: ${error.message}`);
    }
  }
}
