// Requests that rename, merge and delete terms, with their confirmation dialogs.

import { flushJudgments, sendRequest } from "./api.js";
import { showChoiceDialog } from "./dialog.js";

/**
 * Move the judgments of `term` to `newTerm`.
 * @param {string} term
 * @param {string} newTerm
 * @param {boolean} [merge] Merge without confirmation if `newTerm` already has judgments.
 * @returns {Promise<boolean>} False if the user declines to merge.
 */
export async function renameTerm(term, newTerm, merge = false) {
  await flushJudgments();
  try {
    await sendRequest("terms", { method: "PATCH", json: { term, new_term: newTerm, merge } });
  } catch (error) {
    if (error.status !== 409) throw error;
    const choice = await showChoiceDialog(
      `Merge “${term}” into “${newTerm}”?`,
      "Both terms have marks. If two marks conflict, the newer one is kept. This cannot be undone.",
      { merge: "Merge" },
    );
    return Boolean(choice) && renameTerm(term, newTerm, true);
  }
  return true;
}

/**
 * Delete all judgments of a term, after confirmation.
 * @param {string} term
 * @returns {Promise<boolean>} False if the user cancels.
 */
export async function deleteTerm(term) {
  const message = "All its marks are deleted. This cannot be undone.";
  if (!(await showChoiceDialog(`Delete “${term}”?`, message, { delete: "Delete" }))) return false;
  await flushJudgments();
  await sendRequest("terms", { method: "DELETE", query: { term } });
  return true;
}
