// A request as a command for a POSIX shell.

import { urlOf } from "./api.js";
import { usesKey } from "./key.js";

// JSON allows these raw, but a terminal would obey or hide them: DEL erases, and others
// turn the text around.
const UNPRINTABLE = /(?!\n)[\p{C}\p{Zl}\p{Zp}]/gu;

export function curlCommand({ route, body }) {
  const url = shellQuoted(urlOf(route));
  const words = [`curl -N ${url}`, "-H 'Content-Type: application/json'"];
  if (usesKey()) {
    words.push('-H "Authorization: Bearer $DRYSTREAM_API_KEY"');
  }
  // The shell expands nothing in a quoted here-document, and no line of JSON can be the
  // word that ends it.
  words.push("--data-binary @- <<'END'");
  const json = JSON.stringify(body, null, 2).replace(UNPRINTABLE, jsonEscaped);
  const command = words.join(" \\\n  ");
  return `${command}\n${json}\nEND\n`;
}

/** Leaves the command selected in `box`, and tells whether it reached the clipboard. */
export async function copyFrom(box) {
  box.focus();
  box.select();
  box.scrollTop = 0;
  try {
    await navigator.clipboard.writeText(box.value);
    return true;
  } catch {
    // Plain http from another host has no navigator.clipboard.
    return document.execCommand("copy");
  }
}

function shellQuoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

function jsonEscaped(character) {
  const units = character.split("").map((unit) => unit.charCodeAt(0));
  return units.map((unit) => `\\u${unit.toString(16).padStart(4, "0")}`).join("");
}
