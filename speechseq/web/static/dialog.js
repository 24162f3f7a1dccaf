// A modal dialog with one button for each choice.

import { createElement, createParagraph } from "./dom.js";

/**
 * Show a modal dialog with the given choices and a Cancel button.
 * @param {string} title
 * @param {string} message
 * @param {Record<string, string>} labels Button label of each choice. The first is the default.
 * @param {...HTMLElement} inputs Form controls shown below the message.
 * @returns {Promise<string>} The chosen key of `labels`, or "" if the dialog is canceled.
 */
export function showChoiceDialog(title, message, labels, ...inputs) {
  const buttons = Object.entries(labels).map(([value, label], index) =>
    createElement(
      index ? "button" : "button.primary",
      { onclick: () => dialog.close(value) },
      label,
    ),
  );
  const cancelButton = createElement("button", { onclick: () => dialog.close() }, "Cancel");
  const dialog = createElement(
    "dialog.choice",
    { ariaLabel: title },
    createElement("h2", { dir: "auto" }, title),
    createParagraph(message),
    inputs,
    createElement("div.actions", {}, buttons, cancelButton),
  );
  dialog.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !event.target.matches("input")) return;
    event.preventDefault();
    buttons[0].click();
  };
  document.body.append(dialog);
  dialog.showModal();
  if (!inputs.length) cancelButton.focus(); // An auto-repeated Enter must not confirm.
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}
