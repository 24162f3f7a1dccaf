// The view of relevance judgments, which the user interface and the API call "marks".

import { fetchJson, flushJudgments, saveJudgment } from "./api.js";
import { showChoiceDialog } from "./dialog.js";
import {
  createButton,
  createElement,
  createEmptyState,
  createIcon,
  createParagraph,
  loadContent,
  showToast,
} from "./dom.js";
import { createExportMenu } from "./export.js";
import { formatCount } from "./format.js";
import { HitList } from "./hits.js";
import { createJudgmentCounts } from "./query.js";
import { invalidateHits, searchByJudgments } from "./search.js";
import { deleteTerm, renameTerm } from "./terms.js";

/**
 * Create the view of one term's judgments.
 * @param {string} [term] If omitted, the view lists all terms.
 */
export function createJudgmentsView(term) {
  const view = { element: createElement("div") };
  loadContent(view.element, "the marks", async () => {
    await flushJudgments();
    return term ? loadJudgmentList(term, view) : loadTermList();
  });
  return view;
}

const createNoJudgmentsState = (title) =>
  createEmptyState(
    "check",
    title,
    createParagraph(
      "Mark hits right or wrong as you listen. Marks are stored in the index, improve the next search, and can be exported.",
    ),
  );

const getTermUrl = (term) => `#marks/${encodeURIComponent(term)}`;

function createTermRow({ term, right: relevantCount, wrong: irrelevantCount }) {
  const link = createElement(
    "a",
    { href: getTermUrl(term) },
    createIcon("text"),
    createElement("span.name", { dir: "auto" }, term),
    createElement("span.judgment-counts", {}, createJudgmentCounts(relevantCount, irrelevantCount)),
  );
  return createElement("li", {}, link);
}

async function loadTermList() {
  const terms = await fetchJson("terms");
  if (!terms.length) return createNoJudgmentsState("Nothing is marked yet");
  return [
    createElement(
      "div.list-header",
      {},
      createElement("h2", {}, formatCount(terms.length, "term")),
      createExportMenu(() => undefined, "Export all"),
    ),
    createElement("ul.card.link-list", {}, terms.map(createTermRow)),
  ];
}

const showError = (error) => showToast(error.message);

async function promptRename(term) {
  const nameInput = createElement("input", {
    value: term,
    maxLength: 200,
    dir: "auto",
    ariaLabel: "New name",
  });
  const message = "If another term has the new name, the two are merged.";
  const choice = showChoiceDialog(`Rename “${term}”`, message, { rename: "Rename" }, nameInput);
  nameInput.select();
  const newTerm = (await choice) && nameInput.value.trim();
  if (!newTerm || !(await renameTerm(term, newTerm))) return;
  invalidateHits(term, newTerm);
  location.replace(getTermUrl(newTerm));
}

async function promptDelete(term) {
  if (!(await deleteTerm(term))) return;
  invalidateHits();
  location.replace("#marks");
}

/** Return the elements that list the judgments of `term`, and set the shortcuts of `view`. */
async function loadJudgmentList(term, view) {
  const judgments = await fetchJson("marks", { query: { term } });
  if (!judgments.length) return createNoJudgmentsState(`“${term}” has no marks`);
  const hitList = new HitList(
    judgments.sort((a, b) => b.is_right - a.is_right),
    (hit, isRelevant) => saveJudgment(term, hit, isRelevant),
    () => invalidateHits(),
  );
  const startSearch = () => searchByJudgments(term);
  Object.defineProperty(view, "keyboardShortcuts", {
    get: () => ({ ...hitList.keyboardShortcuts, a: startSearch }),
    configurable: true,
  });
  hitList.startLoading();
  const actions = createElement(
    "div.actions",
    {},
    createButton(".primary", "refresh", "Search from marks", startSearch),
    createExportMenu(() => term),
    createButton("", "text", "Rename", () => promptRename(term).catch(showError)),
    createButton("", "cross", "Delete", () => promptDelete(term).catch(showError)),
  );
  const heading = createElement("h1", { dir: "auto" }, term);
  return [createElement("div.list-header", {}, heading, actions), hitList.element];
}
