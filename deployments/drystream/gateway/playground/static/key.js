// The API key, and the dialog that asks for it. It is kept in memory only.

import { byId, notice } from "./dom.js";

const FITS_A_HEADER = /^[ -~]+$/;

const dialog = byId("key-dialog");
const form = dialog.querySelector("form");
const notices = byId("key-notices");

let key = null;

export function keyHeaders() {
  if (!usesKey()) {
    return {};
  }
  return { Authorization: `Bearer ${key}` };
}

export function usesKey() {
  return key !== null;
}

/**
 * Resolves to false if the dialog was dismissed. Requests that ask at the same time
 * share one dialog.
 */
export function askForKey() {
  if (!dialog.open) {
    notices.replaceChildren();
    if (usesKey()) {
      notices.append(notice("error", "The server refused that key."));
    }
    dialog.returnValue = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    const onClose = () => resolve(dialog.returnValue === "entered");
    dialog.addEventListener("close", onClose, { once: true });
  });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = form.elements.key.value.trim();
  if (!FITS_A_HEADER.test(typed)) {
    const message = "A key is printable ASCII, and not empty.";
    notices.replaceChildren(notice("error", message));
    return;
  }
  key = typed;
  form.reset();
  dialog.close("entered");
});
