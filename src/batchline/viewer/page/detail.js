// The dialog that shows one row in full.

import { go } from "./address.js";
import { drawKeys, drawName, drawNumber, tile } from "./cards.js";
import { byId, definitions, element, number, replaceButtons } from "./dom.js";
import { ask, latest } from "./server.js";
import { layerSwitches, stageOf } from "./stage.js";

const DRAWS = 5;

const dialog = byId("detail");
const [newRowSignal, newDrawsSignal] = [latest(), latest()];
let shownRow = null;
let shownDraws = null;

export const closeRow = () => go({ row: null, of: null, key: null });

export function showRow(view, split) {
  if (view.row === undefined) {
    shownRow = shownDraws = null;
    newRowSignal();
    newDrawsSignal();
    byId("stage").replaceChildren(); // which stops any player
    return dialog.close();
  }
  if (!dialog.open) dialog.showModal();
  const query = { split: split.name, row: view.row, key: split.pipeline ? Number(view.key ?? 0) : 0 };
  showDraws(query, split, Number(view.seed ?? 0));
  if (shownRow !== (shownRow = JSON.stringify(query))) showValues(query, split);
}

async function showValues(query, split) {
  const signal = newRowSignal();
  const more = [query.split && ` of ${query.split}`, query.key && `, ${drawName(query.key, split.pipeline)}`];
  byId("detail-title").replaceChildren(
    `Row ${number(Number(query.row))}`,
    element("span", { className: "faint" }, ...more),
  );
  for (const player of dialog.querySelectorAll("audio, video")) player.pause();
  dialog.ariaBusy = true;
  const row = await ask("row", query, signal).catch((error) => ({ error: error.message, media: [], fields: [] }));
  if (signal.aborted) return;
  dialog.ariaBusy = false;
  const stages = row.media.map((media) => stageOf(media, query, row.media.length === 1));
  byId("stage").replaceChildren(...(row.error ? [element("p", { className: "failure" }, row.error)] : stages));
  dialog.classList.toggle("plain", !row.error && !stages.length);
  byId("layers").replaceChildren(...layerSwitches(row.media));
  const fields = row.fields.map((field) => [
    field.name,
    field.text === null
      ? element("div", { className: "failure" }, "Cannot be read")
      : element("div", { className: field.type.startsWith("boxes") ? "value lines" : "value" }, field.text),
    ...[field.type, ...field.files].map((text) => element("div", { className: "faint" }, text)),
  ]);
  byId("values").replaceChildren(...definitions([...(row.id ? [["id", row.id]] : []), ...fields]));
}

// The original beside some draws, each of which can be put on the stage.
async function showDraws(query, split, seed) {
  const strip = byId("draws");
  const press = () => strip.querySelectorAll(".draw").forEach((own) => (own.ariaPressed = own.value === strip.key));
  Object.assign(strip, { hidden: !split.pipeline, key: `${query.key}` });
  if (!split.pipeline || shownDraws === (shownDraws = JSON.stringify([query.split, query.row, seed]))) return press();
  const { isRandom } = split.pipeline;
  const signal = newDrawsSignal();
  strip.ariaBusy = true;
  if (!strip.contains(document.activeElement))
    strip.replaceChildren(element("p", { className: "faint" }, "Running the pipeline…"));
  try {
    const keys = drawKeys(seed, isRandom ? Math.max(DRAWS, drawNumber(query.key)) : 1);
    const [card] = await ask("cards", { split: query.split, start: query.row, count: 1, keys }, signal);
    if (!card) return strip.replaceChildren(); // the stage says that there is no such row
    const button = (key, own, shape, name) =>
      element(
        "button",
        { className: "draw", value: key, onclick: () => go({ key: key || null }, { replace: true }) },
        tile({ ...own, error: own.error && "Failed" }, shape, "", name),
      );
    replaceButtons(strip, [
      button(0, card, split.card, "original"),
      ...card.draws.map((draw) => button(draw.key, draw, split.pipeline.card, drawName(draw.key, split.pipeline))),
      ...(isRandom ? [element("button", { value: "new", onclick: () => byId("redraw").click() }, "New draws")] : []),
    ]);
    press();
  } catch (error) {
    if (!signal.aborted) strip.replaceChildren(element("p", { className: "failure" }, error.message));
  }
  if (!signal.aborted) strip.ariaBusy = false;
}

byId("close").onclick = closeRow;
// Selecting text may also end outside the dialog, and that must not close it.
let pressed;
dialog.onpointerdown = ({ target }) => (pressed = target);
dialog.addEventListener("click", ({ target }) => target === dialog && pressed === dialog && closeRow());
dialog.oncancel = closeRow; // "close" comes a frame later, and a change of view before then would reopen the row
dialog.onclose = () => shownRow && !dialog.open && closeRow();
