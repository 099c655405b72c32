// A list of any length, of which only the cards in view exist.

import { element } from "./dom.js";

// Browsers limit an element's height. In a longer list, the wheel and the keys still move card by card: only the
// scrollbar is scaled, and it is put right whenever scrolling pauses. Near both ends it is exact.
const TALLEST = 4_000_000;
const EXACT_ENDS = 100_000;
const KEPT_PAGES = 48;
const REQUESTS = 3;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export class Scroller {
  // `events` has open(card), moved(first), waiting(isWaiting) and failed(error).
  constructor(box, events) {
    Object.assign(this, { box, events, pages: new Map(), nodes: new Map(), offset: 0, top: 0, active: 0 });
    this.sheet = element("div", { className: "sheet", role: "presentation" });
    box.append(this.sheet);
    box.addEventListener("scroll", () => this.scrolled());
    box.addEventListener("keydown", (event) => this.keyPressed(event));
    box.addEventListener("focus", () => box.matches(":focus-visible") && this.focusInView());
    new ResizeObserver(() => this.source && this.measure(this.first)).observe(box);
  }

  // `source` has a count, layout(width), load(start, count, layout, signal), render(card, layout) and maybe a heading.
  // A layout has columns, height and pageSize, and maybe a least width and a `variant` that needs other cards.
  show(source, at = 0) {
    this.forget();
    this.source = source;
    this.layout = null;
    this.active = clamp(at, 0, (source?.count ?? 1) - 1);
    this.sheet.replaceChildren(...(source?.heading ? [source.heading] : []));
    if (source) this.measure(this.active);
    else this.sheet.style.height = this.sheet.style.minWidth = 0;
  }

  get first() {
    return this.layout ? Math.floor(this.offset / this.layout.height + 0.5) * this.layout.columns : 0;
  }

  loaded(index) {
    const { pageSize } = this.layout;
    return this.pages.get(Math.floor(index / pageSize))?.cards?.[index % pageSize];
  }

  // The place of a card that has been loaded. The active one comes first, since a row can be in many pairs.
  find(test) {
    if (this.loaded(this.active) && test(this.loaded(this.active))) return this.active;
    for (const [page, { cards }] of this.pages) {
      const slot = cards?.findIndex(test) ?? -1;
      if (slot >= 0) return page * this.layout.pageSize + slot;
    }
    return null;
  }

  async card(index) {
    return this.loaded(index) ?? (await this.source.load(index, 1, this.layout))[0];
  }

  // Makes a card the one that Enter opens, and brings it into view.
  select(index, { toTop = false } = {}) {
    const { columns, height } = this.layout;
    this.active = clamp(index, 0, this.source.count - 1);
    const y = Math.floor(this.active / columns) * height;
    this.moveTo(toTop ? y : clamp(this.offset, Math.min(y, y + height - this.viewHeight), y));
  }

  scrollTo(index) {
    if (this.source) this.moveTo(Math.floor(index / this.layout.columns) * this.layout.height);
  }

  retry() {
    for (const [page, { error }] of this.pages) if (error) this.pages.delete(page);
    this.update();
  }

  forget() {
    for (const page of this.pages.values()) page.controller?.abort();
    for (const node of this.nodes.values()) node.remove();
    this.pages.clear();
    this.nodes.clear();
    clearTimeout(this.pause);
  }

  measure(at) {
    const layout = this.source.layout(this.sheet.parentElement.clientWidth);
    if (this.layout && layout.variant !== this.layout.variant) this.forget();
    const within = this.layout ? this.offset - (this.first / this.layout.columns) * this.layout.height : 0;
    this.layout = layout;
    this.headingHeight = this.source.heading?.offsetHeight ?? 0;
    this.height = Math.ceil(this.source.count / layout.columns) * layout.height;
    this.sheet.style.minWidth = `${layout.leastWidth ?? 0}px`;
    this.sheet.style.height = `${Math.min(this.height, TALLEST) + this.headingHeight}px`;
    this.viewHeight = this.box.clientHeight - this.headingHeight;
    this.moveTo(Math.floor(at / layout.columns) * layout.height + within);
  }

  // Turns a place in the list into one of the scrollbar, or the other way round.
  convert(place, fromHeight, toHeight) {
    const [from, to] = [fromHeight - this.viewHeight, toHeight - this.viewHeight];
    if (from === to || place <= EXACT_ENDS) return place;
    if (place >= from - EXACT_ENDS) return to - (from - place);
    return EXACT_ENDS + ((place - EXACT_ENDS) * (to - 2 * EXACT_ENDS)) / (from - 2 * EXACT_ENDS);
  }

  moveTo(offset) {
    this.offset = clamp(offset, 0, Math.max(0, this.height - this.viewHeight));
    this.box.scrollTop = this.convert(this.offset, this.height, Math.min(this.height, TALLEST));
    this.top = this.box.scrollTop;
    this.update();
    clearTimeout(this.pause);
    this.pause = setTimeout(() => this.events.moved(this.first), 100);
  }

  scrolled() {
    const top = this.box.scrollTop;
    if (!this.source || top === this.top) return;
    const isAtEnd = top <= 0 || top >= this.box.scrollHeight - this.box.clientHeight - 1;
    const isJump = Math.abs(top - this.top) > 2 * this.viewHeight;
    const scaled = this.convert(top, Math.min(this.height, TALLEST), this.height);
    this.offset = isJump || isAtEnd ? scaled : clamp(this.offset + top - this.top, 0, this.height);
    this.top = top;
    this.update({ load: !isJump }); // while the scrollbar is dragged, most places are only passed
    clearTimeout(this.pause);
    this.pause = setTimeout(() => this.moveTo(this.offset), isJump ? 60 : 200);
  }

  // The cards from `margin` pixels above the view to as many below it.
  span(margin) {
    const { columns, height } = this.layout;
    const start = Math.floor((this.offset - margin) / height) * columns;
    const end = Math.ceil((this.offset + this.viewHeight + margin) / height) * columns;
    return [Math.max(0, start), Math.min(this.source.count, end)];
  }

  update({ load = true } = {}) {
    if (!this.source) return;
    const [start, end] = this.span(this.viewHeight / 2);
    for (const [index, node] of this.nodes) {
      if (index < start || index >= end) this.nodes.delete(index) && node.remove();
    }
    for (let index = start; index < end; index++) this.place(index);
    this.box.setAttribute("aria-activedescendant", this.nodes.get(this.active)?.id ?? "");
    if (load) this.load();
  }

  place(index) {
    const { columns, height } = this.layout;
    if (!this.nodes.has(index)) {
      const made = element("div", { className: "slot", role: "option", id: `card-${index}` });
      Object.assign(made, { ariaPosInSet: index + 1, ariaSetSize: this.source.count });
      made.onclick = (event) => this.open(index, event.target);
      this.nodes.set(index, this.sheet.appendChild(made));
    }
    const node = this.nodes.get(index);
    const card = this.loaded(index);
    if (card && !node.firstChild) node.append(this.source.render(card, this.layout));
    const top = Math.round(this.headingHeight + Math.floor(index / columns) * height - this.offset + this.top);
    const box = `top:${top}px;height:${height}px;left:${((index % columns) * 100) / columns}%;width:${100 / columns}%`;
    if (node.box !== box) node.style.cssText = node.box = box;
    if (node.ariaSelected !== String(index === this.active)) node.ariaSelected = index === this.active;
  }

  load() {
    const pagesOf = ([start, end]) => {
      const [first, last] = [start, end - 1].map((index) => Math.floor(index / this.layout.pageSize));
      return Array.from({ length: Math.max(0, last - first + 1) }, (_, step) => first + step);
    };
    const inView = pagesOf(this.span(0));
    const wanted = new Set([...inView, ...pagesOf(this.span(this.viewHeight))]);
    for (const [page, { controller }] of this.pages) {
      if (wanted.has(page) || !(controller || this.pages.size > Math.max(KEPT_PAGES, wanted.size))) continue;
      controller?.abort();
      this.pages.delete(page);
    }
    const running = [...this.pages.values()].filter((page) => page.controller).length;
    const missing = [...wanted].filter((page) => !this.pages.has(page));
    missing.slice(0, Math.max(0, REQUESTS - running)).forEach((page) => this.fetch(page));
    const error = inView.map((page) => this.pages.get(page)?.error).find(Boolean);
    if (error) this.events.failed(error);
    else this.events.waiting(inView.every((page) => !this.pages.get(page)?.cards));
  }

  async fetch(page) {
    const controller = new AbortController();
    const { pageSize } = this.layout;
    this.pages.set(page, { controller });
    const result = await this.source.load(page * pageSize, pageSize, this.layout, controller.signal).then(
      (cards) => ({ cards }),
      (error) => ({ error }),
    );
    if (controller.signal.aborted) return;
    this.pages.set(page, result);
    this.update();
  }

  async open(index, target) {
    this.active = index;
    this.update();
    const selection = getSelection();
    if (target && !selection.isCollapsed && this.nodes.get(index).contains(selection.focusNode)) return; // to copy it
    await this.card(index).then((card) => this.events.open(card, target), this.events.failed);
  }

  focusInView() {
    if (!this.source) return;
    const [start, end] = this.span(0);
    if (this.active < start || this.active >= end) this.select(this.first);
  }

  keyPressed(event) {
    if (!this.source || event.altKey || event.metaKey) return;
    const { columns, height } = this.layout;
    const screen = Math.max(1, Math.floor(this.viewHeight / height)) * columns;
    const across = columns > 1 ? { ArrowLeft: -1, ArrowRight: 1 } : {}; // or they scroll a wide table
    const steps = { ...across, ArrowUp: -columns, ArrowDown: columns, PageUp: -screen, PageDown: screen };
    const step = { ...steps, Home: -Infinity, End: Infinity, Enter: 0, " ": 0 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    this.box.focus({ focusVisible: true });
    this.focusInView();
    if (step) this.select(this.active + step);
    else this.open(this.active);
  }
}
