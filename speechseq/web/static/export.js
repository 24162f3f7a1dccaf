// The menu that downloads the hits judged relevant.

import { flushJudgments, sendRequest } from "./api.js";
import { createElement, createIcon, showToast } from "./dom.js";

// The API's `format` value, the menu label and the file extension.
const EXPORT_FORMATS = [
  ["csv", "Spreadsheet", "csv"],
  ["tsv", "Tab-separated", "tsv"],
  ["json", "JSON Lines", "jsonl"],
  ["eaf", "ELAN tiers", "zip"],
  ["textgrid", "Praat TextGrids", "zip"],
  ["audacity", "Audacity labels", "zip"],
  ["clips", "Audio clips", "zip"],
  ["html", "Report with audio", "html"],
];

/**
 * Create a drop-down menu with one item for each export format.
 * @param {() => string | undefined} getTerm Returns the term to export, or undefined for all terms.
 * @param {string} [label] Text of the menu button.
 */
export function createExportMenu(getTerm, label = "Export") {
  const items = EXPORT_FORMATS.map(([format, formatLabel, extension]) =>
    createElement(
      "button",
      { type: "button", onclick: () => downloadExport(menu, format, getTerm()) },
      formatLabel,
      createElement("small", {}, extension),
    ),
  );
  const menuButton = createElement(
    "summary.button",
    { title: "Download the hits that are marked right" },
    createIcon("download"),
    createElement("span", {}, label),
  );
  const menu = createElement("details.menu", {}, menuButton, createElement("div", {}, items));
  return menu;
}

/**
 * Close every open menu that does not contain `clickTarget`.
 * @param {?Node} [clickTarget]
 */
export function closeMenus(clickTarget = null) {
  for (const menu of document.querySelectorAll(".menu[open]"))
    menu.open = menu.contains(clickTarget);
}

async function downloadExport(menu, format, term) {
  Object.assign(menu, { open: false, ariaBusy: true });
  try {
    await flushJudgments();
    const response = await sendRequest("export", { query: { format, term } });
    const [, fileName] = response.headers.get("Content-Disposition").match(/filename="(.+)"/);
    const href = URL.createObjectURL(await response.blob());
    const download = term ? `${term.slice(0, 50)} ${fileName}` : fileName;
    createElement("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showToast(error.message);
  }
  menu.ariaBusy = false;
}
