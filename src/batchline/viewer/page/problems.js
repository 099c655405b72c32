// The progress of the search for problems, and the lists that it has found.

import { go } from "./address.js";
import { byId, choice, counted, element, number, replaceButtons } from "./dom.js";
import { ask, request } from "./server.js";

const POLL_MILLISECONDS = 400;

let isWatching = false;
export let findings = { state: "reading", groups: [], notes: [], found: 0, done: 0, total: 0 };

// Starts the search, and calls back whenever it has got further.
export async function watchProblems(onNews) {
  if (isWatching) return;
  isWatching = true;
  do {
    findings = await ask("problems").catch((error) => ({ ...findings, state: "failed", error: error.message }));
    Object.assign(byId("problem-count"), { hidden: !findings.found, textContent: number(findings.found) });
    onNews();
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  } while (isSearching());
}

export const isSearching = () => findings.state === "reading" || findings.state === "comparing";

export function progressText() {
  const { state, done, total, error } = findings;
  return {
    reading: total ? `Reading: ${number(done)} of ${counted(total, "row")}` : "Reading…",
    comparing: "Comparing rows that look alike…",
    done: `Checked ${counted(total, "row")}.`,
    failed: `The search stopped. ${error}`,
  }[state];
}

export function showFindings(chosen) {
  const { state, done, total, groups, notes, noteCount } = findings;
  byId("progress-text").textContent = progressText();
  byId("progress").hidden = !isSearching();
  if (state === "reading" && total) Object.assign(byId("progress"), { max: total, value: done });
  else byId("progress").removeAttribute("value");
  const lists = [...new Set(groups.map((group) => group.split))].flatMap((split) => {
    const buttons = groups
      .filter((group) => group.split === split)
      .map((group) => {
        const button = choice(group.key, group.title, group.rows, group === chosen, () =>
          go({ group: group.key, at: null }),
        );
        button.classList.add(group.isSerious ? "serious" : "mild");
        return button;
      });
    return [element("h3", {}, split ?? ""), element("div", { className: "choices" }, ...buttons)];
  });
  // Buttons that were replaced between a press and its release would lose the click.
  const content = JSON.stringify([groups, chosen?.key]);
  if (byId("groups").content !== content) replaceButtons(Object.assign(byId("groups"), { content }), lists);
  const rest =
    noteCount > notes.length ? [`${number(noteCount - notes.length)} more, which batchline check lists.`] : [];
  byId("notes-section").hidden = !notes.length;
  byId("notes").replaceChildren(...[...notes, ...rest].map((text) => element("li", {}, text)));
}

export async function saveIds(group) {
  const href = URL.createObjectURL(await (await request("problem_ids", { group: group.key })).blob());
  const name = `${group.split ?? ""} ${group.title}`
    .toLowerCase()
    .match(/[\p{L}\p{N}]+/gu)
    .join("-");
  element("a", { href, download: `${name}.txt` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
