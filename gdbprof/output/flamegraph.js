// Zoom and search for the SVG flame graph. Boxes come in depth-first order, the root first.
"use strict";

const CHARACTER = 7.3;
const byId = (id) => document.getElementById(id);
const boxes = Array.from(byId("boxes").children, (group) => {
  const [depth, start, size, nameLength] = group.dataset.box.split(" ").map(Number);
  const [title, rect, text] = group.children;
  const tooltip = title.textContent;
  const name = Array.from(tooltip).slice(0, nameLength).join("");
  return { group, rect, text, depth, start, size, name, tooltip };
});
const boxOf = new Map(boxes.map((box) => [box.group, box]));
let zoomed = boxes[0];

function zoom(target) {
  zoomed = target;
  const pixels = 0.984 * document.documentElement.getBoundingClientRect().width;
  const end = target.start + target.size;
  for (const box of boxes) {
    const overlaps = box === target || (box.start < end && box.start + box.size > target.start);
    box.group.classList.toggle("hidden", !overlaps);
    if (!overlaps) continue;
    const fills = box.depth <= target.depth;
    const left = fills ? 0 : (box.start - target.start) / target.size;
    const width = fills ? 1 : box.size / target.size;
    const room = Math.floor((width * pixels - 8) / CHARACTER);
    box.group.classList.toggle("caller", box.depth < target.depth);
    box.rect.setAttribute("x", `${100 * left}%`);
    box.rect.setAttribute("width", `${100 * width}%`);
    box.text.setAttribute("x", `${100 * left}%`);
    const cut = room >= 3 ? `${box.name.slice(0, room - 1)}…` : "";
    box.text.textContent = box.name.length <= room ? box.name : cut;
  }
  byId("reset").classList.toggle("hidden", target === boxes[0]);
}

function search(query) {
  let pattern = null;
  try {
    pattern = new RegExp(query, "i");
  } catch {
    // Then it is plain text, such as `operator[`.
  }
  let matched = 0;
  let covered = 0;
  for (const box of boxes.slice(1)) {
    const found = query !== "" && (box.name.includes(query) || Boolean(pattern?.test(box.name)));
    box.group.classList.toggle("found", found);
    if (found && box.start >= covered) {
      matched += box.size;
      covered = box.start + box.size;
    }
  }
  const share = ((100 * matched) / (boxes[0].size || 1)).toFixed(1);
  byId("matched").textContent = query ? `Matched: ${share}%` : "";
}

const ask = () => search(prompt("Highlight frames (text or regular expression):") ?? "");
const boxAt = (event) => boxOf.get(event.target.closest("g"));

byId("boxes").addEventListener("click", (event) => boxAt(event) && zoom(boxAt(event)));
document.addEventListener("mouseover", (event) => {
  byId("details").textContent = boxAt(event)?.tooltip ?? "";
});
byId("reset").addEventListener("click", () => zoom(boxes[0]));
byId("search").addEventListener("click", ask);
byId("search").classList.remove("hidden");
addEventListener("resize", () => zoom(zoomed));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search("");
    zoom(boxes[0]);
  } else if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  }
});
zoom(zoomed);
