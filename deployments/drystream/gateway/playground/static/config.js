// The settings of the side with DRY, as a config file.

import { UNPRINTABLE } from "./clipboard.js";
import { startingValues, withAdaptiveStage, withDryStage } from "./requests.js";
import { STAGE_CONTROLS } from "./stages.js";

// The page has no control for these, so they stay as the server has them.
const UNCONTROLLED = [
  "banned_strings",
  "reasoning_budget",
  "reasoning_format",
  "min_keep",
];
// Setting some of these at all puts the samplers in llama.cpp's order.
const LLAMA_SETTINGS = ["samplers", "min_keep", ...STAGE_CONTROLS.map((x) => x.name)];
const PART_OF_A_CHARACTER = /\\x[89a-f][0-9a-f]/;

/**
 * `defaults` are the server's, `fields` are a request's as OpenAPI describes them, and
 * `breakers` are as /breakers gives them.
 */
export function configText({ settings, breakers, defaults, fields }) {
  const config = { ...settings, ...breakerSettings(breakers) };
  for (const name of UNCONTROLLED) {
    config[name] = defaults[name];
  }
  config.samplers = withDryStage(withAdaptiveStage(defaults.samplers, settings));
  for (const name of LLAMA_SETTINGS) {
    if (JSON.stringify(config[name]) === JSON.stringify(fields[name].default)) {
      delete config[name];
    }
  }
  // The page's own seed would make a server answer everyone alike.
  const startingSeed = startingValues(defaults).seed;
  if (config.seed === startingSeed && startingSeed !== defaults.seed) {
    delete config.seed;
  }
  const lines = Object.entries(config).map(([name, x]) => `${name}: ${asYaml(x)}\n`);
  return lines.join("");
}

/** A config names a token by its text, and has the two kinds under two keys. */
function breakerSettings(breakers) {
  const tokens = breakers.filter((match) => typeof match.breaker === "number");
  const texts = breakers.filter((match) => typeof match.breaker === "string");
  return {
    dry_sequence_breakers: tokens.map((match) => entryOf(textOf(match.tokens[0]))),
    dry_sequence_breaker_text: texts.map((match) => entryOf(match.breaker)),
  };
}

function textOf({ id, piece }) {
  if (PART_OF_A_CHARACTER.test(piece)) {
    throw new Error(`A config cannot name token ${id}, which is part of a character.`);
  }
  return piece;
}

function entryOf(text) {
  if (text === "none") {
    throw new Error('A config cannot have the breaker "none", which there means none.');
  }
  return text.replaceAll("\\", "\\\\");
}

/** JSON is YAML too, except for how it escapes a character above U+FFFF. */
function asYaml(value) {
  if (Array.isArray(value)) {
    return `[${value.map(asYaml).join(", ")}]`;
  }
  return JSON.stringify(value).replace(UNPRINTABLE, (character) => {
    return `\\U${character.codePointAt(0).toString(16).padStart(8, "0")}`;
  });
}
