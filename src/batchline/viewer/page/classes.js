// The chart of the class balance, whose bars are also the filter.

import { current, go } from "./address.js";
import { byId, choice, element, number, replaceButtons } from "./dom.js";
import { ask, latest } from "./server.js";

const MOST_BARS = 300;
const SEARCHED_FROM = 25;

const balances = new Map();
const newSignal = latest();
let shown = {};

export const classField = (view, split) => view.by ?? split.classFields[0] ?? "";

export async function showClasses(view, split) {
  const by = classField(view, split);
  const key = JSON.stringify([split.name, by]);
  byId("classes-section").hidden = !by;
  byId("class-field").hidden = split.classFields.length < 2;
  byId("class-field").replaceChildren(...split.classFields.map((name) => new Option(name, name, false, name === by)));
  byId("all-classes").hidden = !view.class;
  if (key !== shown.key) shown = { key, query: { split: split.name, by }, isCounting: false };
  if (!by || balances.has(key)) return drawBars();
  if (shown.isCounting) return;
  byId("class-search").hidden = true;
  // Counting reads every label, which may fetch all of a remote dataset.
  if (split.isRemote && !view.class)
    byId("classes").replaceChildren(element("button", { onclick: count }, "Count the classes"));
  else await count();
}

async function count() {
  const own = shown;
  const signal = newSignal();
  own.isCounting = true;
  byId("classes").replaceChildren(element("p", { className: "faint" }, "Counting…"));
  try {
    balances.set(own.key, await ask("classes", own.query, signal));
    drawBars();
  } catch (error) {
    if (!signal.aborted) byId("classes").replaceChildren(element("p", { className: "failure" }, error.message));
  }
  own.isCounting = false;
}

function drawBars() {
  const classes = balances.get(shown.key);
  if (!classes) return;
  const chosen = (current().class ?? "").split(",").filter(Boolean).map(Number);
  const text = classes.length < SEARCHED_FROM ? "" : byId("class-search").value.toLowerCase();
  const found = classes.filter((own) => own.name.toLowerCase().includes(text) || chosen.includes(own.label));
  // In a long list, the largest classes say more than the first.
  if (classes.length >= SEARCHED_FROM) found.sort((a, b) => b.rows - a.rows);
  const most = classes.reduce((rows, own) => Math.max(rows, own.rows), 1);
  const listed = found.filter((own, at) => at < MOST_BARS || chosen.includes(own.label));
  const bars = listed.map((own) => {
    const isChosen = chosen.includes(own.label);
    const labels = isChosen ? chosen.filter((label) => label !== own.label) : [...chosen, own.label];
    const bar = choice(own.label, own.name, own.rows, isChosen, () => go({ class: labels.join(","), at: null }));
    bar.style.setProperty("--share", `${(100 * own.rows) / most}%`);
    bar.classList.add("bar");
    return bar;
  });
  const rest = found.length - listed.length;
  const remark = rest ? `${number(rest)} more. Find one by name.` : found.length ? "" : "No class has that name.";
  byId("class-search").hidden = classes.length < SEARCHED_FROM;
  replaceButtons(byId("classes"), [...bars, element("p", { className: "faint" }, remark)]);
  makeTabStop(bars.find((bar) => bar === document.activeElement) ?? bars[0]);
}

// Tab passes all the bars in one step, and the arrows move among them.
function makeTabStop(stop) {
  for (const bar of byId("classes").querySelectorAll(".bar")) bar.tabIndex = bar === stop ? 0 : -1;
}

byId("classes").addEventListener("focusin", ({ target }) => makeTabStop(target));
byId("classes").onkeydown = (event) => {
  const next = { ArrowUp: event.target.previousSibling, ArrowDown: event.target.nextSibling }[event.key];
  if (!next?.matches(".bar")) return;
  event.preventDefault();
  next.focus();
};
byId("class-search").oninput = drawBars;
byId("class-field").onchange = (event) => go({ by: event.target.value, class: null, at: null });
byId("all-classes").onclick = () => go({ class: null, at: null });
