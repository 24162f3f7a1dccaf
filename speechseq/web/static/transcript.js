// A transcript synchronized with playback. Clicking a word seeks; selected words form a query.

import { createElement, setChildren } from "./dom.js";
import { formatTimestamp } from "./format.js";

const AUTO_SCROLL_PAUSE_MS = 4000; // Counted from the user's last interaction.

/** A scrollable transcript. Word elements are created lazily: there can be tens of thousands. */
export class TranscriptPanel {
  #wordByElement = new WeakMap();
  #activeElements = new Set();
  #scrollTarget;
  #lastInteractionMs = -Infinity;

  /**
   * @param {object[]} lines Response of `GET /api/recordings/ID/transcript`.
   * @param {object} handlers
   * @param {(time: number, forceScroll?: boolean) => void} handlers.onSeek
   * @param {Function} handlers.onSelect Receives `{span, channel, text}` for the selected words.
   * @param {AbortSignal} signal Removes the observer and the document's listener.
   */
  constructor(lines, { onSeek, onSelect }, signal) {
    const isMultichannel = lines.some(({ channel }) => channel !== lines[0].channel);
    this.lines = lines.map((line) => {
      const paragraph = createElement(
        "p",
        { dir: "auto" },
        line.words.map(([text]) => text).join(""),
      );
      const timestamp = createElement(
        "time",
        { onclick: () => onSeek(line.start) },
        formatTimestamp(line.start),
      );
      const labels = [isMultichannel && `channel ${line.channel}`, line.speaker].filter(Boolean);
      const tag =
        labels.length > 0 && createElement("span.tag", { dir: "auto" }, labels.join(": "));
      const selector = line.track ? "div.transcript-line.secondary-track" : "div.transcript-line";
      return {
        ...line,
        paragraph,
        element: createElement(selector, {}, timestamp, tag, paragraph),
      };
    });
    this.element = createElement(
      "section.card.transcript",
      { ariaLabel: "Transcript", tabIndex: 0 },
      this.lines.map((line) => line.element),
    );
    const lineByElement = new Map(this.lines.map((line) => [line.element, line]));
    const observer = new IntersectionObserver(
      (entries) => {
        for (const entry of entries)
          if (entry.isIntersecting) this.#renderWords(lineByElement.get(entry.target));
      },
      { root: this.element, rootMargin: "600px" },
    );
    for (const { element } of this.lines) observer.observe(element);
    signal.addEventListener("abort", () => observer.disconnect());
    const recordInteraction = () => (this.#lastInteractionMs = performance.now());
    for (const type of ["wheel", "touchmove", "pointerdown"])
      this.element.addEventListener(type, recordInteraction, { passive: true });
    this.element.onclick = ({ target }) => {
      if (this.#wordByElement.has(target) && getSelection().isCollapsed)
        onSeek(this.#wordByElement.get(target).start, false);
    };
    const handleSelectionChange = () => {
      const selection = this.#getWordSelection();
      if (selection) onSelect(selection);
    };
    document.addEventListener("selectionchange", handleSelectionChange, { signal });
  }

  /** Highlight and scroll to the words at `time`. `forceScroll` overrides the auto-scroll pause. */
  highlightTime(time, forceScroll) {
    const isActive = ({ start, end }) => start <= time && time < end;
    const activeLines = this.lines.filter(isActive);
    const activeWords = activeLines.flatMap((line) => this.#renderWords(line).filter(isActive));
    const activeElements = new Set([...activeLines, ...activeWords].map(({ element }) => element));
    for (const element of this.#activeElements)
      if (!activeElements.has(element)) element.classList.remove("active");
    for (const element of activeElements)
      if (!this.#activeElements.has(element)) element.classList.add("active");
    this.#activeElements = activeElements;
    const { element } =
      activeWords[0] ??
      activeLines[0] ??
      this.lines.findLast(({ start }) => start <= time) ??
      this.lines[0];
    const isScrollPaused = performance.now() - this.#lastInteractionMs < AUTO_SCROLL_PAUSE_MS;
    if (!forceScroll && (element === this.#scrollTarget || isScrollPaused)) return;
    this.#scrollTarget = element;
    const panelRect = this.element.getBoundingClientRect();
    const targetRect = element.getBoundingClientRect();
    if (
      targetRect.top < panelRect.top ||
      targetRect.bottom > panelRect.bottom - panelRect.height / 5
    ) {
      this.element.scrollTop += targetRect.top - panelRect.top - panelRect.height / 4;
    }
  }

  /** Return the words of `line`, creating their elements on the first call. */
  #renderWords(line) {
    if (line.renderedWords) return line.renderedWords;
    line.renderedWords = line.words.map(([text, start, end]) => {
      const element = createElement("span.word", {}, text.trimEnd());
      const word = { text, start, end, channel: line.channel, track: line.track, element };
      this.#wordByElement.set(element, word);
      return word;
    });
    setChildren(
      line.paragraph,
      line.renderedWords.flatMap(({ element, text }) => [
        element,
        text.slice(text.trimEnd().length),
      ]),
    );
    return line.renderedWords;
  }

  /** Return the selected words that share the first one's channel and track, or null. */
  #getWordSelection() {
    const selection = getSelection();
    if (selection.isCollapsed || !this.element.contains(selection.anchorNode)) return null;
    this.#lastInteractionMs = performance.now();
    const range = selection.getRangeAt(0);
    const isSelected = ({ element: { firstChild: textNode } }) =>
      textNode &&
      range.comparePoint(textNode, textNode.length) >= 0 &&
      range.comparePoint(textNode, 0) <= 0 &&
      !(range.startContainer === textNode && range.startOffset === textNode.length) &&
      !(range.endContainer === textNode && range.endOffset === 0);
    const selectedWords = this.lines.flatMap((line) => line.renderedWords ?? []).filter(isSelected);
    const [firstWord] = selectedWords;
    if (!firstWord) return null;
    const words = selectedWords.filter(
      ({ channel, track }) => channel === firstWord.channel && track === firstWord.track,
    );
    const isLastInLine = ({ element }) => element.parentNode.lastChild === element;
    const text = words.map((word) => (isLastInLine(word) ? `${word.text} ` : word.text)).join("");
    return {
      span: [firstWord.start, words.at(-1).end],
      channel: firstWord.channel,
      text: text.replace(/^[\s"“«(¿¡]+|[\s"”»).,;:!?…。、，]+$/g, ""),
    };
  }
}
