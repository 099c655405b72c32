// The lists that the scroller shows: thumbnails, a table, a pipeline's draws, and problems.

import { element } from "./dom.js";

const TABLE_LINE = 34;
const CAPTION = 40;
const TINY_SIDE = 96;
const LETTER = 10; // about the widest that a heading's letters are
const MOST_DRAWS = 8;

const isGraph = (kind) => kind === "sound" || kind === "features";

// The room for one thumbnail with its caption. `shape` is the server's description of a split's cards.
function tileSize(shape, width) {
  if (shape.columns) return { width: 260, height: 110 };
  const side = shape.isTiny ? 92 : width < 560 ? 112 : 150;
  const hasPicture = !shape.pictures.every(isGraph);
  return {
    width: shape.pictures.reduce((sum, kind) => sum + (isGraph(kind) ? 1.3 : 1) * side, 0),
    height: Math.round(hasPicture ? side * (shape.pictures[0] === "video" ? 0.75 : 1) : side * 0.6) + CAPTION,
  };
}

// Each picture decides for itself, or a draw could look blurred beside its original.
function showPixelsIfTiny({ target }) {
  target.classList.toggle("exact", Math.max(target.naturalWidth, target.naturalHeight) <= TINY_SIDE);
}

export function tile(card, shape, caption = card.caption, note = card.note ?? `#${card.row}`) {
  let content;
  if (card.error) {
    content = [element("p", { className: "failure", title: card.error }, card.error)];
  } else if (card.cells) {
    content = [element("p", { className: "cells" }, card.cells.join(" · "))];
  } else {
    const kinds = card.pictures.length === shape.pictures?.length ? shape.pictures : [];
    content = card.pictures.map((src, at) =>
      element("img", { src, alt: "", className: kinds[at] ?? "", onload: showPixelsIfTiny }),
    );
  }
  return element(
    "figure",
    { className: shape.isTiny ? "tile tiny" : "tile" },
    element("div", { className: "pictures" }, ...content),
    element(
      "figcaption",
      {},
      caption && element("span", { className: "caption", title: caption }, caption),
      element("span", { className: "faint", title: note }, note),
    ),
  );
}

export function rowList(shape) {
  if (shape.columns) return table(shape.columns);
  return {
    layout(width) {
      const size = tileSize(shape, width);
      const columns = Math.max(1, Math.floor(width / (size.width + 8)));
      return { columns, height: size.height + 12, pageSize: shape.atOnce };
    },
    render: (card) => tile(card, shape),
  };
}

function table(columns) {
  const widths = columns.map(({ name, isText }) => [
    Math.max(isText ? 200 : 110, Math.min(260, 16 + LETTER * name.length)),
    isText ? 4 : 1,
  ]);
  const style = {
    "grid-template-columns": `90px ${widths.map(([least, share]) => `minmax(${least}px, ${share}fr)`).join(" ")}`,
  };
  const line = (className, first, cells) =>
    element("div", { className, style }, element("span", { className: "faint" }, first), ...cells);
  const cell = (text) => element("span", { title: text }, text);
  const leastWidth = widths.reduce((sum, [least]) => sum + least, 100);
  return {
    heading: line(
      "line heading",
      "row",
      columns.map((column) => cell(column.name)),
    ),
    layout: () => ({ columns: 1, height: TABLE_LINE, pageSize: 64, leastWidth }),
    render: (card) =>
      line("line", `#${card.row}`, card.cells?.map(cell) ?? [element("span", { className: "failure" }, card.error)]),
  };
}

// The keys of a seed's draws. A pipeline that draws nothing has one result.
export const drawKeys = (seed, count) => Array.from({ length: count }, (_, at) => seed * MOST_DRAWS + at + 1);

export const drawNumber = (key) => ((key - 1) % MOST_DRAWS) + 1;

export const drawName = (key, pipeline) => (pipeline.isRandom ? `draw ${drawNumber(key)}` : "result");

// A note starts with the row's number, and may go on with a duration or with whether a pair matches.
const noteAs = (name, card) => name + (card.note ?? "").replace(/^#\d+/, "");

export function drawList(shape, pipeline) {
  return {
    layout(width) {
      const [own, drawn] = [tileSize(shape, width), tileSize(pipeline.card, width)];
      const fitting = Math.floor(width / (Math.max(own.width, drawn.width) + 8)) - 1;
      const places = Math.max(pipeline.isRandom ? 2 : 1, Math.min(MOST_DRAWS, fitting));
      const draws = pipeline.isRandom ? places : 1;
      const height = Math.max(own.height, drawn.height) + 16;
      return { columns: 1, height, pageSize: shape.isTiny ? 4 : 1, variant: places, draws };
    },
    render(card, layout) {
      const draws = card.draws.map((draw) => {
        const caption = draw.caption === card.caption ? "" : draw.caption;
        const made = tile(draw, pipeline.card, caption, noteAs(drawName(draw.key, pipeline), draw));
        made.dataset.key = draw.key;
        return made;
      });
      const style = { "grid-template-columns": `repeat(${layout.variant + 1}, minmax(0, 1fr))` };
      return element(
        "div",
        { className: "draws", style },
        tile(card, shape, card.caption, noteAs(`#${card.row}, original`, card)),
        ...draws,
      );
    },
  };
}

export function problemList(shape, isPairs) {
  const named = (card) =>
    tile(
      card,
      shape,
      card.caption,
      [`${card.split} #${card.row}`, ![`${card.row}`, card.caption].includes(card.id) && card.id]
        .filter(Boolean)
        .join(" · "),
    );
  return {
    layout(width) {
      const size = tileSize(shape, width);
      const columns = Math.max(1, Math.floor(width / (isPairs ? 2 * Math.max(size.width, 120) + 48 : 520)));
      return { columns, height: Math.max(size.height, 120) + 28, pageSize: Math.ceil((shape.atOnce ?? 24) / 2) };
    },
    render(card) {
      if (!isPairs) {
        const cause = element(
          "p",
          { className: "cause" },
          card.cause ?? card.error ?? "batchline check gives the cause.",
        );
        return element(
          "div",
          { className: "problem" },
          named({ ...card, error: card.error && "Cannot be read" }),
          cause,
        );
      }
      const other = named(card.sameAs);
      Object.assign(other.dataset, { row: card.sameAs.row, of: card.sameAs.split });
      return element("div", { className: "problem pair" }, named(card), other);
    },
  };
}
