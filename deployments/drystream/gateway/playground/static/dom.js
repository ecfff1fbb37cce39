// Building elements. A string among the children always becomes text, never markup.

export function byId(id) {
  return document.getElementById(id);
}

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** `kind` is "error" or "warning". */
export function notice(kind, message) {
  const title = element("strong", {}, kind === "error" ? "Error: " : "Warning: ");
  return element("p", { className: `notice ${kind}` }, title, message);
}

export function removeButton(what, onclick) {
  const properties = {
    type: "button",
    className: "remove",
    ariaLabel: `Remove ${what}`,
    onclick,
  };
  return element("button", properties, "×");
}

export function counted(count, noun) {
  const ending = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${ending}`;
}
