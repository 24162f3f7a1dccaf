// Entry point: routing between views, and dispatch of keyboard shortcuts.

import { indexSummary, refreshIndexSummary, storeToken } from "./api.js";
import { createIcon, hideToast, setChildren, showToast } from "./dom.js";
import { closeMenus } from "./export.js";
import { formatCount, formatDuration } from "./format.js";
import { createJudgmentsView } from "./judgments.js";
import { stopPlayback } from "./player.js";
import { discardCapture, initializeQueryInput, queryInputShortcuts } from "./query-input.js";
import { createRecordingView } from "./recording.js";
import { createRecordingsView } from "./recordings.js";
import { restoreQuery, searchView } from "./search.js";

// A view has an `element`, and optionally `keyboardShortcuts`, `onMount` and `onUnmount`.
const VIEW_FACTORIES = new Map([
  ["recordings", createRecordingsView],
  ["recording", createRecordingView],
  ["marks", createJudgmentsView],
]);
const shortcutsDialog = document.querySelector("#shortcuts-dialog");
let currentView;

function renderRoute() {
  const [routeName, ...parameters] = location.hash.slice(1).split("/");
  const nextView =
    VIEW_FACTORIES.get(routeName)?.(...parameters.map(decodeParameter)) ?? searchView;
  if (nextView === currentView) return;
  currentView?.onUnmount?.();
  if (currentView && nextView !== searchView) hideToast();
  stopPlayback();
  currentView = nextView;
  setChildren(document.querySelector("main"), currentView.element);
  scrollTo(0, 0);
  const activeHash = `#${VIEW_FACTORIES.has(routeName) ? routeName : "search"}`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(activeHash) ? "page" : null;
    link.blur(); // A focused link would intercept the view's shortcuts.
  }
  currentView.onMount?.();
}

// Unlike decodeURIComponent, this does not throw on a malformed escape sequence.
const decodeParameter = (parameter) => new URLSearchParams(`=${parameter}`).get("");

function handleKeyDown(event) {
  const { target, ctrlKey, metaKey, altKey } = event;
  const key = event.key?.toLowerCase();
  if (ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return;
  if (key === "escape") {
    stopPlayback();
    discardCapture();
    closeMenus();
    if (target.matches("input")) target.blur();
    return;
  }
  if (target.matches("input:not([type=range])")) return;
  const activatesTarget =
    (key === "enter" && target.matches("a")) ||
    ([" ", "enter"].includes(key) && target.matches("button, summary"));
  if (activatesTarget) return;
  const shortcuts = {
    "?": () => shortcutsDialog.showModal(),
    ...queryInputShortcuts,
    ...currentView?.keyboardShortcuts,
  };
  if (!shortcuts[key]) return;
  event.preventDefault();
  shortcuts[key](event);
}

function handleClick({ target, detail: clickCount }) {
  closeMenus(target);
  // After a mouse click, a focused button would intercept the Space and Enter shortcuts.
  const { activeElement } = document;
  if (!clickCount || !activeElement.matches("main button")) return;
  activeElement.blur();
  activeElement.closest(".hit")?.focus({ preventScroll: true });
}

function renderIndexSummary() {
  const { name, recordings, duration } = indexSummary;
  document.title = `${name} · speechseq`;
  setChildren(
    document.querySelector("#index-summary"),
    `${name} · ${formatCount(recordings, "recording")} · ${formatDuration(duration)}`,
  );
}

for (const element of document.querySelectorAll("[data-icon]"))
  element.prepend(createIcon(element.dataset.icon));
document.querySelector("#shortcuts-button").onclick = () => shortcutsDialog.showModal();
shortcutsDialog.onclick = ({ target }) => target === shortcutsDialog && shortcutsDialog.close();
addEventListener("keydown", handleKeyDown);
addEventListener("click", handleClick);
addEventListener("summarychange", renderIndexSummary);
// A command may have changed the index while the window had no focus.
addEventListener("focus", () => refreshIndexSummary().catch(() => {}));
storeToken();
initializeQueryInput();
await refreshIndexSummary().catch((error) => showToast(error.message));
addEventListener("hashchange", renderRoute);
restoreQuery();
renderRoute();
