// Keeps the page's state in the browser, over a reload. The API key is no part of it.

// Servers behind one host differ in their prefix.
const NAME = `drystream playground at ${location.pathname}`;

/** Empty if nothing is stored, or if the browser allows no storage. */
export function recall() {
  try {
    return JSON.parse(localStorage.getItem(NAME)) ?? {};
  } catch {
    return {};
  }
}

export function remember(state) {
  try {
    localStorage.setItem(NAME, JSON.stringify(state));
  } catch {
    // The storage is full or forbidden, and the page works without it.
  }
}
