// The page's data, and what is counted from it. A node is a stack; 0 is the empty one, and a
// parent's number is below its children's. Nothing recurses: stacks can be 100,000 frames deep.

/** Wilson's 95% interval, from sums of weights and of their squares, as analysis/tables.py has it. */
function interval(weight, squares, counts) {
  const z = 1.959964;
  const share = weight / counts.weight;
  const variance = (1 - share) ** 2 * squares + share ** 2 * (counts.squares[0] - squares);
  const kish = counts.weight ** 2 / counts.squares[0];
  const isPart = share > 0 && share < 1 && variance > 0;
  const total = isPart ? Math.min(kish, (share * (1 - share) * counts.weight ** 2) / variance) : kish;
  const pull = (z * z) / total;
  const centre = (share + pull / 2) / (1 + pull);
  const half = (z * Math.sqrt((share * (1 - share)) / total + pull / (4 * total))) / (1 + pull);
  return `${(100 * Math.max(0, centre - half)).toFixed(1)}–${(100 * (centre + half)).toFixed(1)}`;
}

/** The integer columns stored in the elements of a class, each joined over the elements. */
async function readColumns(className, width) {
  const pieces = [];
  for (const element of document.querySelectorAll(`script.${className}`)) {
    const text = atob(element.textContent);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    pieces.push(new Response(stream).arrayBuffer());
    element.remove();
  }
  const arrays = (await Promise.all(pieces)).map((buffer) => new Int32Array(buffer));
  const length = arrays.reduce((sum, array) => sum + array.length / width, 0);
  const columns = Array.from({ length: width }, () => new Int32Array(length));
  let at = 0;
  for (const array of arrays) {
    const rows = array.length / width;
    columns.forEach((column, i) => column.set(array.subarray(i * rows, (i + 1) * rows), at));
    at += rows;
  }
  return columns;
}

/** Labels put into groups: `of[label]` is an index into `items`. */
function grouping(labels, describe) {
  const indexes = new Map();
  const items = [];
  const of = Int32Array.from(labels, (label, index) => {
    const item = { ...describe(label), label: index, isRoot: label.isRoot };
    const key = `${item.kind}\n${item.name}\n${item.place}`;
    if (!indexes.has(key)) indexes.set(key, items.push(item) - 1);
    return indexes.get(key);
  });
  return { items, of };
}

class Model {
  static async load() {
    const [samples, tree] = await Promise.all([readColumns("samples", 8), readColumns("tree", 2)]);
    return new Model(JSON.parse(byId("facts").textContent), samples, tree);
  }

  constructor(facts, [time, lane, status, verdict, node, lineState, weight, count], [parent, label]) {
    this.facts = facts;
    this.samples = { time, lane, status, verdict, node, lineState, weight, count };
    this.parent = parent;
    this.label = label;
    const { texts } = facts;
    this.labels = facts.labels.map(([kind, name, file, line, libraryKind, library]) => {
      const place = line ? `${texts[file]}:${line}` : texts[file];
      return { kind, name: texts[name], file: texts[file], line, place, libraryKind, library };
    });
    for (const { roots } of facts.lanes) for (const root of roots) this.labels[root].isRoot = true;
    this.lines = grouping(this.labels, (label) => label);
    this.functions = facts.byFirstLine ? this.lines : grouping(this.labels, ({ kind, name, file }) => ({ kind, name, place: file }));
    this.libraries = grouping(this.labels, (label) => ({ kind: label.libraryKind, name: texts[label.library], place: "" }));
    this.doubtful = facts.verdicts.map(({ quality }) => quality !== "exact");
    const period = facts.lanes.reduce((most, lane) => Math.max(most, lane.period), 0.001);
    this.isMemory = facts.unit === "bytes"; // a weight times its lane's period is then bytes
    this.amount = this.isMemory ? sizeInWords : seconds;
    const last = time.reduce((a, b) => Math.max(a, b), 0) + (this.isMemory ? 1 : 1000 * period);
    [this.start, this.end] = [1000 * facts.start, Math.max(1000 * facts.end, 1000 * facts.start + 1, last)];
    if (facts.lanes.some(({ roots }) => roots.length)) this.graftRoots();
    this.firstChild = new Int32Array(this.parent.length);
    this.nextSibling = new Int32Array(this.parent.length);
    this.depth = new Int32Array(this.parent.length);
    for (let node = 1; node < this.parent.length; node++) {
      this.nextSibling[node] = this.firstChild[this.parent[node]];
      this.firstChild[this.parent[node]] = node;
      this.depth[node] = this.depth[this.parent[node]] + 1;
    }
  }

  /** Rebuild the tree with each lane's process and thread frames above its stacks. */
  graftRoots() {
    const parents = [0];
    const labels = [-1];
    const add = (parent, label) => (labels.push(label), parents.push(parent) - 1);
    const copiesBelow = new Map();
    const copiesOf = this.facts.lanes.map(({ roots }) => {
      let top = 0;
      let key = "";
      if (!copiesBelow.has(key)) copiesBelow.set(key, new Map([[0, 0]]));
      for (const root of roots) {
        key += `${root} `;
        if (!copiesBelow.has(key)) copiesBelow.set(key, new Map([[0, add(top, root)]]));
        top = copiesBelow.get(key).get(0);
      }
      return copiesBelow.get(key);
    });
    const { lane, node } = this.samples;
    for (let i = 0; i < node.length; i++) {
      const copies = copiesOf[lane[i]];
      const missing = [];
      let at = node[i];
      for (; !copies.has(at); at = this.parent[at]) missing.push(at);
      let copy = copies.get(at);
      for (at of missing.reverse()) copies.set(at, (copy = add(copy, this.label[at])));
      node[i] = copy;
    }
    this.parent = Int32Array.from(parents);
    this.label = Int32Array.from(labels);
  }

  /** Count the samples that pass a filter: flags for lanes, statuses and verdicts, and a range.
      Without a choice of state, the user's lines have a selection of their own, with their waits. */
  count({ lanes, statuses, labelled, verdicts, range, hasState }) {
    const { time, lane, status, verdict, node, lineState, weight, count } = this.samples;
    const { lineStates } = this.facts.mine;
    const byLineState = new Float64Array(lineStates.length);
    const [from, to] = range ?? [0, Infinity];
    const periods = Float64Array.from(this.facts.lanes, (lane) => lane.period);
    const waitsForCpu = Uint8Array.from(this.facts.statuses, (status) => status.cpuWait);
    const byStatus = new Float64Array(statuses.length); // whatever the choice of state
    const [own, ownDoubt, ownDoubts, ownSquares, ownCpuWait] = [0, 1, 2, 3, 4].map(() => new Float64Array(this.parent.length));
    const byVerdict = new Int32Array(verdicts.length);
    let [samples, sampled] = [0, 0];
    for (let i = 0; i < time.length; i++) {
      if (!lanes[lane[i]] || !labelled[status[i]] || !verdicts[verdict[i]] || time[i] < from || time[i] >= to) continue;
      const all = count[i] * weight[i];
      byStatus[status[i]] += all;
      if (lineState[i] && (hasState ? statuses[status[i]] : lineStates[lineState[i] - 1][4])) {
        byLineState[lineState[i] - 1] += all * periods[lane[i]];
      }
      if (!statuses[status[i]]) continue;
      own[node[i]] += all;
      ownSquares[node[i]] += all * weight[i];
      if (waitsForCpu[status[i]]) ownCpuWait[node[i]] += all;
      if (this.doubtful[verdict[i]]) {
        ownDoubt[node[i]] += all;
        ownDoubts[node[i]] += count[i];
      }
      samples += count[i];
      byVerdict[verdict[i]] += count[i];
      sampled += all * periods[lane[i]];
    }
    // For each node: of the stacks that end there, and of all that pass through it.
    const ending = { total: own, doubt: ownDoubt, doubtful: ownDoubts, squares: ownSquares, cpuWait: ownCpuWait };
    const passing = Object.fromEntries(Object.entries(ending).map(([name, sums]) => [name, this.withCallees(sums)]));
    const { total, squares, cpuWait } = passing;
    this.counts = { ending, passing, own, ownSquares, ownCpuWait, total, squares, cpuWait, rows: new Map() };
    Object.assign(this.counts, { weight: total[0], samples, doubtful: passing.doubtful[0], sampled, byStatus, byVerdict, byLineState });
  }

  withCallees(own) {
    const sums = own.slice();
    for (let node = sums.length - 1; node > 0; node--) sums[this.parent[node]] += sums[node];
    return sums;
  }

  /** A weight in words: its seconds or bytes, and its samples if all samples weigh the same. */
  size(weight) {
    const { counts } = this;
    const amount = this.amount((counts.sampled * weight) / counts.weight);
    return counts.weight === counts.samples && !this.isMemory ? `${counted(weight, "sample")}, ${amount}` : amount;
  }

  /** The 95% interval of a weight's share. Memory is not sampled at random, so it has none. */
  range(weight, squares) {
    return this.isMemory ? "" : interval(weight, squares, this.counts);
  }

  /** Each group's own and total weight. A recursive function counts once in a sample. */
  rows(groups) {
    const { own, total, ownSquares, squares, ownCpuWait, cpuWait, rows } = this.counts;
    if (rows.has(groups)) return rows.get(groups);
    const { parent, label, firstChild, nextSibling } = this;
    const [owns, totals, ofOwn, ofTotal, ownWaits, waits, onPath] = [0, 1, 2, 3, 4, 5, 6].map(() => new Float64Array(groups.items.length));
    for (let node = firstChild[0]; node; ) {
      const group = groups.of[label[node]];
      owns[group] += own[node];
      ofOwn[group] += ownSquares[node];
      ownWaits[group] += ownCpuWait[node];
      if (onPath[group]++ === 0) {
        waits[group] += cpuWait[node];
        totals[group] += total[node];
        ofTotal[group] += squares[node];
      }
      let next = total[node] ? firstChild[node] : 0;
      for (; node && !next; node = parent[node]) {
        onPath[groups.of[label[node]]]--;
        next = nextSibling[node];
      }
      node = next;
    }
    const all = groups.items.map((item, group) => ({
      item,
      group,
      own: owns[group],
      total: totals[group],
      cpuWait: ownWaits[group],
      totalCpuWait: waits[group],
      squares: { own: ofOwn[group], total: ofTotal[group] },
    }));
    rows.set(groups, all.filter((row) => row.total && !row.item.isRoot));
    return rows.get(groups);
  }

  /** The nodes at which stacks first enter a function. */
  entries(group) {
    const { parent, label, functions, counts } = this;
    const inside = new Uint8Array(parent.length);
    const found = [];
    for (let node = 1; node < parent.length; node++) {
      inside[node] = inside[parent[node]] || functions.of[label[node]] === group;
      if (inside[node] && !inside[parent[node]] && counts.total[node]) found.push(node);
    }
    return found;
  }

  /** Rows for a function's callers, by line, and for its callees. A sample counts once in each. */
  neighbours(group) {
    const { parent, label, functions, lines, counts } = this;
    const add = (rows, groups, node, weight, squares, cpuWait) => {
      const group = groups.of[label[node]];
      if (!rows.has(group)) rows.set(group, { item: groups.items[group], group, total: 0, totalCpuWait: 0, squares: { total: 0 } });
      rows.get(group).total += weight;
      rows.get(group).totalCpuWait += cpuWait;
      rows.get(group).squares.total += squares;
    };
    const [callers, callees] = [new Map(), new Map()];
    for (const node of this.entries(group)) {
      if (parent[node]) add(callers, lines, parent[node], counts.total[node], counts.squares[node], counts.cpuWait[node]);
    }
    const callee = new Int32Array(parent.length); // the node below a stack's last call of the function
    for (let node = 1; node < parent.length; node++) {
      if (functions.of[label[node]] === group) continue;
      callee[node] = parent[node] && functions.of[label[parent[node]]] === group ? node : callee[parent[node]];
      if (callee[node] && counts.own[node]) add(callees, functions, callee[node], counts.own[node], counts.ownSquares[node], counts.ownCpuWait[node]);
    }
    return [callers, callees].map((rows) => [...rows.values()].filter((row) => !row.item.isRoot));
  }

  /** Mark the labels that pass a test, and the stacks that hold one. Null clears the marks. */
  search(test) {
    this.found = null;
    if (!test) return;
    const labels = Uint8Array.from(this.labels, (label, i) => test(label, i));
    const nodes = new Uint8Array(this.parent.length);
    for (let node = 1; node < nodes.length; node++) {
      nodes[node] = nodes[this.parent[node]] | labels[this.label[node]];
    }
    this.found = { labels, nodes };
  }

  /** For each group, whether the search found one of its labels; null without a search. */
  foundGroups(groups) {
    if (!this.found) return null;
    const flags = new Uint8Array(groups.items.length);
    this.found.labels.forEach((found, label) => (flags[groups.of[label]] |= found));
    return flags;
  }

  foundSamples() {
    return this.counts.own.reduce((sum, own, node) => sum + own * this.found.nodes[node], 0);
  }
}
