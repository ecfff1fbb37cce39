// The images of a user's message, each as a data URL.

import { element, removeButton } from "./dom.js";

export function imageList(urls = []) {
  return element("ul", { className: "images", ariaLabel: "Images" }, ...urls.map(view));
}

export function urlsIn(list) {
  return [...list.querySelectorAll("img")].map((image) => image.src);
}

export async function addFiles(list, files) {
  const urls = await Promise.all([...files].map(readAsUrl));
  list.append(...urls.map(view));
}

/** A message's content. Most models were trained with the images before the text. */
export function contentOf(text, urls) {
  if (urls.length === 0) {
    return text;
  }
  const images = urls.map((url) => ({ type: "image_url", image_url: { url } }));
  return [...images, { type: "text", text }];
}

/** Undoes `contentOf`. */
export function textAndUrls(content) {
  if (typeof content === "string") {
    return [content, []];
  }
  return [content.at(-1).text, content.slice(0, -1).map((part) => part.image_url.url)];
}

function readAsUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

function view(url) {
  const item = element("li", {}, element("img", { src: url, alt: "Attached image" }));
  item.append(removeButton("this image", () => item.remove()));
  return item;
}
