// Text that the user takes elsewhere: a curl command, or a config.

// JSON allows these raw, but a terminal would obey or hide them: DEL erases, and others
// turn the text around.
export const UNPRINTABLE = /(?!\n)[\p{C}\p{Zl}\p{Zp}]/gu;

/** Shows `text` in the box of `view`, selected, and says whether it was copied. */
export async function offerText(view, text) {
  const box = view.querySelector("textarea");
  view.hidden = false;
  box.value = text;
  box.focus();
  box.select();
  box.scrollTop = 0;
  const wasCopied = await copy(text);
  const message = wasCopied ? "Copied." : "Selected. Copy it from here.";
  view.querySelector("p").textContent = message;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain http from another host has no navigator.clipboard.
    return document.execCommand("copy");
  }
}
