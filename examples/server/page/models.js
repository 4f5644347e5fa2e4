// The choice of model, and the size of its cache.
import { listModels, readCacheSize } from "./api.js";
import { element, showText } from "./dom.js";
import { size } from "./figures.js";
import { load, save } from "./storage.js";

const choice = document.getElementById("model");
const cache = document.getElementById("cache");

/** If it is undefined, the server takes its first. */
export const chosenModel = () => choice.value || load("model", undefined);

/** A phone has no room for the owner of "owner/model", unless only that tells two models apart. */
function labelOf(name, names) {
  const short = (name) => name.replace(/^[\w.-]+\/(?=.)/, "");
  const isUnique = names.filter((other) => short(other) === short(name)).length === 1;
  return isUnique && matchMedia("(max-width: 48rem)").matches ? short(name) : name;
}

export async function showModels() {
  const names = (await listModels()).map((model) => model.id);
  if (names.join("\n") !== [...choice.options].map((option) => option.value).join("\n")) {
    choice.replaceChildren(...names.map((name) => element("option", { value: name }, [labelOf(name, names)])));
    choice.value = names.find((name) => name === load("model", "")) ?? names[0];
  }
  await showCacheSize();
}

/** A figure that cannot be had is left out: a request for a reply will say what is wrong. */
export async function showCacheSize() {
  const model = choice.value;
  const describe = ({ used, limit }) => (limit > 0 ? `KV cache: ${size(used)} of ${size(limit)}` : "Not loaded yet");
  const text = await readCacheSize(model).then(describe, () => "");
  if (model === choice.value) showText(cache, text);
}

choice.addEventListener("change", () => {
  save("model", choice.value);
  showCacheSize();
});
