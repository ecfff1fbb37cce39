// A request as a command for a POSIX shell.

import { urlOf } from "./api.js";
import { UNPRINTABLE } from "./clipboard.js";
import { usesKey } from "./key.js";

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

function shellQuoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

function jsonEscaped(character) {
  const units = character.split("").map((unit) => unit.charCodeAt(0));
  return units.map((unit) => `\\u${unit.toString(16).padStart(4, "0")}`).join("");
}
