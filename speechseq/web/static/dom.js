// Element factories. Strings become text nodes, so names and transcripts are never parsed as HTML.

const TOAST_DURATION_MS = 7000;
const SKELETON_ROW_COUNT = 4;
const ICON_PATHS = {
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.4v.1",
  check: "m5 12.5 4.5 4.5L19 7.5",
  cross: "m6.5 6.5 11 11m0-11-11 11",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 19.5h14",
  keyboard: "M3 6.5h18v11H3zM7 10.5h.1m3.2 0h.1m3.2 0h.1m3.2 0h.1M8 14h8",
  microphone: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  minus: "M6 12h12",
  pause: "M7.5 6h2v12h-2zM14.5 6h2v12h-2z",
  play: "M8.5 6v12l10-6z",
  plus: "M6 12h12M12 6v12",
  refresh: "M20 5v5h-5M4 19v-5h5M19.5 10A8 8 0 0 0 6 6.7M4.5 14A8 8 0 0 0 18 17.3",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0 6.5 6.5 0 1 0-13 0M15.5 15.5 20 20",
  stop: "M7.5 7.5h9v9h-9z",
  text: "M5 6.5h14M5 12h14M5 17.5h8",
  upload: "M12 15V4M7.5 8.5 12 4l4.5 4.5M5 19.5h14",
  waveform: "M4 10.5v3M8 7v10M12 4v16M16 8v8M20 10.5v3",
};

/** @typedef {keyof typeof ICON_PATHS} IconName */

/**
 * Create an HTML element.
 * @param {string} selector Tag name and classes, such as "p.warning".
 * @param {object} [properties] DOM properties to assign.
 * @param {...*} children As for `setChildren`.
 */
export function createElement(selector, properties = {}, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames);
  return setChildren(element, ...children);
}

/**
 * Replace the children of `element`, and return it.
 * @param {Element} element
 * @param {...*} children Nodes, strings or arrays of them. Falsy values are skipped.
 */
export function setChildren(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat()) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/**
 * Create an SVG element.
 * @param {string} tagName
 * @param {object} [attributes]
 * @param {...*} children As for `setChildren`.
 */
export function createSvgElement(tagName, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, ...children);
}

/**
 * Create a decorative SVG icon.
 * @param {IconName} iconName
 */
export function createIcon(iconName) {
  const attributes = { class: `icon icon-${iconName}`, viewBox: "0 0 24 24", "aria-hidden": true };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: ICON_PATHS[iconName] }));
}

/**
 * Replace the first icon inside `element`.
 * @param {Element} element
 * @param {IconName} iconName
 */
export const setIcon = (element, iconName) =>
  element.querySelector(".icon").replaceWith(createIcon(iconName));

/**
 * Create a button with an icon and a label.
 * @param {string} classSelector Classes such as ".primary", or "".
 * @param {IconName} iconName
 * @param {string} label
 * @param {Function} onclick
 * @param {string} [title] Tooltip.
 */
export const createButton = (classSelector, iconName, label, onclick, title = "") =>
  createElement(
    `button${classSelector}`,
    { type: "button", onclick, title },
    createIcon(iconName),
    createElement("span", {}, label),
  );

/**
 * Create a button that shows only an icon.
 * @param {string} classSelector Classes such as ".round", or "".
 * @param {IconName} iconName
 * @param {string} title Tooltip and accessible name.
 * @param {Function} onclick
 */
export const createIconButton = (classSelector, iconName, title, onclick) =>
  createElement(
    `button${classSelector}`,
    { type: "button", onclick, title, ariaLabel: title },
    createIcon(iconName),
  );

/**
 * Create the message that a view shows when it has no content.
 * @param {IconName} iconName
 * @param {string} title
 * @param {...*} children Content below the title.
 */
export const createEmptyState = (iconName, title, ...children) =>
  createElement(
    "div.empty-state",
    {},
    createIcon(iconName),
    createElement("h2", {}, title),
    ...children,
  );

/**
 * Create a paragraph.
 * @param {...*} children As for `setChildren`.
 */
export const createParagraph = (...children) => createElement("p", {}, ...children);

/**
 * Create a code block that prefers to wrap at spaces, not at hyphens.
 * @param {string} command Shell command.
 */
export const createCommandBlock = (command) =>
  createElement(
    "pre",
    {},
    command.split(/(?<= )/).map((word) => createElement("code", {}, word)),
  );

/**
 * Create the message that a view shows when a request fails.
 * @param {string} title
 * @param {Error} error
 * @param {Function | false} [onRetry] If given, a "Try again" button calls it.
 */
export function createErrorState(title, error, onRetry) {
  const retryButton = onRetry && createButton("", "refresh", "Try again", onRetry);
  const message = createParagraph(formatSentence(error.message));
  const element = createEmptyState("alert", title, message, retryButton);
  element.classList.add("error");
  return Object.assign(element, { role: "alert" });
}

/**
 * Create a loading placeholder.
 * @param {string} label Accessible name.
 */
export const createSkeleton = (label) =>
  createElement(
    "div.card.skeleton",
    { role: "status", ariaLabel: label },
    Array.from({ length: SKELETON_ROW_COUNT }, () =>
      createElement("div", {}, createElement("i"), createElement("i"), createElement("i")),
    ),
  );

/**
 * Show a skeleton in `container`, then the loaded content or an error. A stale result is discarded.
 * @param {Element} container
 * @param {string} description Names the content in messages, such as "the transcript".
 * @param {(isCurrent: () => boolean) => Promise<*>} createContent `isCurrent()` is false once a
 *   later call has superseded this one.
 */
export async function loadContent(container, description, createContent) {
  const skeleton = createSkeleton(`Loading ${description}`);
  const isCurrent = () => skeleton.parentNode === container;
  const retryLoad = () => loadContent(container, description, createContent);
  setChildren(container, skeleton);
  const content = await createContent(isCurrent).catch((error) =>
    createErrorState(`Could not load ${description}`, error, retryLoad),
  );
  if (isCurrent()) setChildren(container, content);
}

let toastTimer;

/** Hide the toast notification. */
export const hideToast = () => (document.querySelector("#toast").hidden = true);

/**
 * Show a toast notification for `TOAST_DURATION_MS`.
 * @param {string} message
 */
export function showToast(message) {
  const toast = document.querySelector("#toast");
  setChildren(toast, createIcon("alert"), formatSentence(message));
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hideToast, TOAST_DURATION_MS);
}

/**
 * Capitalize a message and add a final period.
 * @param {string} text Keeps its case if it contains ": ", since it may start with a file name.
 */
export const formatSentence = (text) =>
  (text.includes(": ") ? text : text[0].toUpperCase() + text.slice(1)).replace(/[^.?]$/, "$&.");
