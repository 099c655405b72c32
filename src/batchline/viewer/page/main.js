// Shows the view that the address holds, and changes the address as the user acts.

import { current, follow, go, note } from "./address.js";
import { drawKeys, drawList, problemList, rowList } from "./cards.js";
import { classField, showClasses } from "./classes.js";
import { showRow } from "./detail.js";
import { byId, choice, counted, definitions, element, number, replaceButtons, showAlert, showMessage } from "./dom.js";
import { findings, isSearching, progressText, saveIds, showFindings, watchProblems } from "./problems.js";
import { Scroller } from "./scroller.js";
import { ask, latest } from "./server.js";

const TYPING_MILLISECONDS = 250;

const descriptions = new Map();
const [newViewSignal, newListSignal] = [latest(), latest()];
let overview;
let listed = {}; // what the scroller has: its key, and the query or group that its cards come from

const scroller = new Scroller(byId("list"), {
  open(card, target) {
    const { row = card.row, of = card.split, key = null } = target?.closest(".tile")?.dataset ?? {};
    go({ row, of: of ?? null, key, at: scroller.first || null });
  },
  moved: (first) => note({ at: first || null }),
  waiting(isWaiting) {
    const text =
      current().tab === "pipeline" ? "Running the pipeline. Its very first run compiles its ops…" : "Loading…";
    if (byId("message").textContent !== (isWaiting ? text : "")) showMessage(isWaiting ? text : "");
  },
  failed: (error) => showMessage(error.message, element("button", { onclick: () => scroller.retry() }, "Try again")),
});

async function splitNamed(name) {
  if (!descriptions.has(name)) descriptions.set(name, { name, ...(await ask("split", { split: name })) });
  return descriptions.get(name);
}

async function render(isGoingBack = false) {
  const view = { ...current(), isGoingBack };
  const signal = newViewSignal();
  try {
    overview ??= await ask("overview");
    const split = await splitNamed(view.split ?? overview.splits[0].name);
    const opened = view.of === undefined ? split : await splitNamed(view.of);
    if (signal.aborted) return;
    showFrame(view, split);
    showRow(view, opened);
    await (view.tab === "problems" ? showProblems(view) : showRows(view, split));
    if (!signal.aborted && view.tab !== "problems") showClasses(view, split);
  } catch (error) {
    if (error.name === "AbortError") return;
    showList({});
    const [text, onclick] = error.isUnanswered
      ? ["Try again", () => render()]
      : ["Show all rows", () => location.assign(location.search)];
    showMessage(error.message, element("button", { onclick }, text));
  }
}

function showFrame(view, split) {
  const tab = view.tab ?? "rows";
  document.title = `${overview.title} · batchline`;
  document.body.dataset.tab = tab;
  byId("title").textContent = overview.title;
  for (const button of byId("tabs").children) button.ariaCurrent = button.dataset.tab === tab ? "page" : null;
  for (const id of ["filters", "side-toggle", "search", "jump"]) byId(id).hidden = tab === "problems";
  byId("findings").hidden = tab !== "problems";
  byId("redraw").hidden = !(tab === "pipeline" && split.pipeline?.isRandom);
  byId("save").hidden = true;
  byId("marked-label").hidden = tab === "problems" || !split.hasAnnotations;
  byId("marked").checked = !view.plain;
  byId("ops").hidden = !(tab === "pipeline" && split.pipeline);
  byId("ops").replaceChildren(
    ...definitions(Object.entries(split.pipeline?.ops ?? {}).map(([name, ops]) => [name, ...ops.map(opChip)])),
  );
  byId("fields").replaceChildren(...definitions(Object.entries(split.fields)));
  byId("splits-section").hidden = !overview.splits.some((own) => own.name);
  const choose = (name) => () => go({ split: name, at: null, class: null, by: null });
  const buttons = overview.splits.map(({ name, rows }) => choice(name, name, rows, name === split.name, choose(name)));
  replaceButtons(byId("splits"), buttons);
  if (!typing) byId("search").value = view.q ?? "";
}

function opChip(text) {
  const name = text.match(/^Apply\((\w+)/)?.[1] ?? text.split("(")[0];
  const chip = element("button", { className: "op", title: text }, name);
  chip.onclick = () => (chip.textContent = chip.textContent === text ? name : text);
  return chip;
}

const rowsIn = (count, split) => counted(count, "row") + (split ? ` in ${split}` : "");

function showList(what, source = null, at = 0) {
  listed = what;
  byId("count").textContent = what.summary ?? "";
  scroller.show(source?.count ? source : null, at);
}

// Whether the scroller has this list already. If so, it only goes to the place in the address.
function hasList(key, view) {
  if (listed.key === key && scroller.source && scroller.first !== Number(view.at ?? 0) && view.isGoingBack) {
    scroller.scrollTo(Number(view.at ?? 0));
  }
  return listed.key === key;
}

async function showRows(view, split) {
  const query = {
    split: split.name,
    q: view.q ?? "",
    class: view.class ?? "",
    by: classField(view, split),
    plain: view.plain ?? "",
  };
  const seed = view.tab === "pipeline" ? Number(view.seed ?? 0) : null;
  const key = JSON.stringify([query, seed]);
  if (hasList(key, view)) return;
  const signal = newListSignal();
  showList({ key });
  if (seed !== null && !split.pipeline)
    return showMessage("There is no pipeline to try. Give one like this:", pipelineHint());
  showMessage(query.q || query.class ? "Searching…" : "Loading…");
  const { count } = await ask("count", query, signal);
  const { rows } = overview.splits.find((own) => own.name === split.name);
  const load = (start, count, { draws }, signal) =>
    ask("cards", { ...query, start, count, keys: drawKeys(seed, draws ?? 0) }, signal);
  const cards = seed === null ? rowList(split.card) : drawList(split.card, split.pipeline);
  const summary = `${count === rows ? "" : `${number(count)} of `}${rowsIn(rows, split.name)}`;
  showList({ key, query, summary }, { ...cards, count, load }, Number(view.at) || 0);
  const clear = element("button", { onclick: () => go({ q: null, class: null, at: null }) }, "Show all rows");
  if (!count) showMessage(rows ? "No row matches." : "There are no rows here.", rows && clear);
}

const pipelineHint = () =>
  element(
    "pre",
    {},
    [
      `batchline view PATH --op "RandomResizedCrop(224)"`,
      "batchline view PATH --pipeline train.py:prepare",
      "bl.view(ds.map(image=ops))",
    ].join("\n"),
  );

async function showProblems(view) {
  watchProblems(() => current().tab === "problems" && showProblems(current()));
  const group = findings.groups.find((own) => own.key === view.group) ?? findings.groups[0];
  showFindings(group);
  Object.assign(byId("save"), {
    hidden: !group || isSearching(),
    onclick: () => saveIds(group).catch((error) => showAlert(error.message)),
  });
  const key = JSON.stringify([group ?? [progressText(), findings.noteCount]]);
  if (hasList(key, view)) return;
  const signal = newListSignal();
  showList({ key });
  if (!group) {
    const none = findings.noteCount
      ? "No row has a problem, but see the notes about the whole dataset."
      : "No bad records or duplicates, and no near-duplicate pictures.";
    return showMessage(findings.state === "done" ? none : progressText());
  }
  const { card } = await splitNamed(group.split ?? "");
  if (signal.aborted) return;
  const load = (start, count, _, signal) => ask("problem_cards", { group: group.key, start, count }, signal);
  const summary = `${group.title}: ${rowsIn(group.rows, group.split)}`;
  showList({ key, summary }, { ...problemList(card, group.isPairs), count: group.rows, load }, Number(view.at) || 0);
}

// The place of a row in the list, or null if the list does not have it.
async function placeOf(row) {
  if (listed.query) return (await ask("count", { ...listed.query, row })).place;
  return scroller.find((card) => sidesOf(card).some(isOpen));
}

const sidesOf = (card) => (card.sameAs ? [card, card.sameAs] : [card]);
const isOpen = (side) => side.row === Number(current().row) && (side.split ?? "") === (current().of ?? "");

// The row before or after the open one. In a list of duplicates, both rows of a pair take their turn.
async function neighbour(by) {
  const place = await placeOf(Number(current().row));
  if (place === null) return null;
  const sides = sidesOf(await scroller.card(place));
  const otherSide = sides[sides.findIndex(isOpen) + by];
  if (sides.length > 1 && otherSide) return otherSide;
  if (place + by < 0 || place + by >= scroller.source.count) return null;
  scroller.select(place + by);
  return sidesOf(await scroller.card(place + by)).at(by > 0 ? 0 : -1);
}

async function jump(text) {
  const digits = text.replace(/[#,\s_]/g, "");
  if (!/^\d+$/.test(digits)) throw new Error("Type a row's number, such as 1200. To find an id, use the search.");
  if (!listed.query) return;
  const place = await placeOf(Number(digits));
  if (place === null) return go({ q: null, class: null, at: digits });
  go({ at: place || null });
  scroller.select(place, { toTop: true });
}

let steps = Promise.resolve(); // in turn, so that a held key skips no row
function step(by) {
  steps = steps
    .then(async () => {
      const card = scroller.source && (await neighbour(by));
      if (card && byId("detail").open) go({ row: card.row, of: card.split ?? null }, { replace: true });
    })
    .catch((error) => showAlert(error.message));
}

function redraw() {
  const { seed = 0, key } = current();
  const [before, after] = [Number(seed), Number(seed) + 1].map((own) => drawKeys(own, 1)[0]);
  go({ seed: Number(seed) + 1, key: key ? Number(key) + after - before : null, at: scroller.first || null });
}

let typing = null;
byId("search").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    // One search is one step back, however many letters it took.
    go({ q: target.value, at: null }, { replace: Boolean(current().q && target.value) });
    typing = null;
  }, TYPING_MILLISECONDS);
};
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && byId("list").focus());
byId("jump-row").addEventListener("keydown", (event) => event.key === "Escape" && byId("list").focus());
byId("jump").onsubmit = (event) => {
  event.preventDefault();
  jump(byId("jump-row").value).then(
    () => byId("list").focus(),
    (error) => showAlert(error.message),
  );
};
byId("tabs").onclick = ({ target }) => {
  const tab = target.closest("button")?.dataset.tab;
  const keepsPlace = tab !== "problems" && current().tab !== "problems";
  if (tab) go({ tab: tab === "rows" ? null : tab, at: (keepsPlace && scroller.first) || null });
};
byId("side-toggle").onclick = ({ target }) => (target.ariaExpanded = document.body.classList.toggle("side-open"));
byId("marked").onchange = ({ target }) => go({ plain: target.checked ? null : 1, at: scroller.first || null });
byId("redraw").onclick = redraw;
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);

addEventListener("keydown", (event) => {
  if (
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    event.target.matches("input:not([type=checkbox]), select, audio, video")
  )
    return;
  // The list takes its keys from the start, with no click on it first.
  const idle = ["Enter", " "].includes(event.key) ? "body" : "body, nav button";
  if (!byId("detail").open && event.target.matches(idle)) scroller.keyPressed(event);
  const inList = { "/": () => byId("search").select(), g: () => byId("jump-row").select() };
  const inRow = { ArrowLeft: () => step(-1), ArrowRight: () => step(1) };
  const canRedraw = byId("detail").open ? !byId("draws").hidden : !byId("redraw").hidden;
  const action = { ...(byId("detail").open ? inRow : inList), n: canRedraw && redraw }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

follow((event) => {
  showAlert("");
  render(Boolean(event));
});
