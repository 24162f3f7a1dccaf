// The card above the hits: the query's audio, its term, and the actions on the term's judgments.

import { fetchJson, flushJudgments } from "./api.js";
import { createButton, createElement, createIcon, setChildren } from "./dom.js";
import { AudioExcerpt } from "./excerpt.js";
import { createExportMenu } from "./export.js";

const MIN_SPAN_S = 0.1;

/** Displays and edits the current query. */
export class QueryCard {
  #judgmentCounts = createElement("span.judgment-counts");

  /**
   * @param {object} query Has a `term`, and `text`, or `audio` with a `label`, or neither if it
   *   uses only judgments.
   * @param {object} handlers
   * @param {(span: number[]) => void} handlers.onSpanChange A part of the audio was selected.
   * @param {(newTerm: string) => Promise<*>} handlers.onRename The term was edited.
   * @param {() => void} handlers.onFeedbackSearch A search with relevance feedback was requested.
   */
  constructor(query, { onSpanChange, onRename, onFeedbackSearch }) {
    this.query = query;
    this.element = createElement("section.card.query-card", { ariaLabel: "The query" });
    const termInput = createElement("input", {
      id: "term-input",
      value: query.term,
      maxLength: 200,
      dir: "auto",
      autocomplete: "off",
    });
    termInput.onchange = async () => {
      if (termInput.value.trim()) await onRename(termInput.value.trim());
      termInput.value = query.term;
    };
    termInput.onkeydown = ({ key, isComposing }) =>
      key === "Enter" && !isComposing && termInput.blur();
    this.feedbackButton = createButton(
      ".primary",
      "refresh",
      "Search from marks",
      onFeedbackSearch,
      "Use hits marked right as examples, and rank hits marked wrong last (A)",
    );
    this.exportMenu = createExportMenu(() => query.term);
    const title = "Marks are stored under this name";
    setChildren(
      this.element,
      query.audio && this.#createAudioRow(query, onSpanChange),
      createElement(
        "div.judgment-toolbar",
        {},
        createElement("label", { title }, createElement("span", {}, "Marks for"), termInput),
        this.#judgmentCounts,
        createElement("div.actions", {}, this.feedbackButton, this.exportMenu),
      ),
    );
    this.#renderJudgmentCounts([]);
    this.refreshJudgments();
  }

  /** Fetch the term's judgments and update the counts. A failed request leaves them unchanged. */
  async refreshJudgments() {
    await flushJudgments();
    await fetchJson("marks", { query: { term: this.query.term } }).then(
      (judgments) => {
        this.query.hasPriorJudgments ??= judgments.length > 0;
        this.#renderJudgmentCounts(judgments);
      },
      () => {},
    );
  }

  #renderJudgmentCounts(judgments) {
    const relevantCount = judgments.filter((judgment) => judgment.is_right).length;
    const irrelevantCount = judgments.length - relevantCount;
    setChildren(
      this.#judgmentCounts,
      judgments.length ? createJudgmentCounts(relevantCount, irrelevantCount) : "None yet",
    );
    this.feedbackButton.disabled = !judgments.length;
    this.exportMenu.inert = !relevantCount;
  }

  #createAudioRow({ audio, label }, onSpanChange) {
    const onSelect = (span, isFinal) => {
      const isValid = span[1] - span[0] >= MIN_SPAN_S;
      excerpt.waveform.highlightSpan(isFinal && !isValid ? audio.span : span);
      if (isFinal && isValid) onSpanChange(span);
    };
    const excerpt = new AudioExcerpt(this.element, { ...audio, onSelect });
    excerpt.playButton.onclick = () => excerpt.togglePlayback(audio.span);
    excerpt.playButton.title = excerpt.playButton.ariaLabel = "Play the query";
    excerpt.loadAudio().catch(() => {});
    const audioInfo = createElement(
      "div.audio-info",
      {},
      createElement("span.name", { title: label }, label),
      createElement("div.metadata", {}, "Drag to search a part"),
    );
    return createElement(
      "div.query-audio",
      {},
      excerpt.playButton,
      audioInfo,
      excerpt.waveform.element,
    );
  }
}

/**
 * Create the two elements that show a term's judgment counts.
 * @param {number} relevantCount
 * @param {number} irrelevantCount
 */
export const createJudgmentCounts = (relevantCount, irrelevantCount) => [
  createElement("span.relevant", {}, createIcon("check"), `${relevantCount} right`),
  createElement("span.irrelevant", {}, createIcon("cross"), `${irrelevantCount} wrong`),
];
