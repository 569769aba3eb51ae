// The boxes of a flame graph: from the callers down or from the callees up, and beside a baseline.

/** Each node has its parent, name (none for a pair), total and own time, and count.
 * @typedef {[number | null, string | null, string, string, number][]} Nodes
 * @typedef {{id: number, name: string, total: bigint, own: bigint, before: bigint, count: number,
 *   isThread: boolean, parent?: Box, children: Map<string, Box>}} Box */

/** Turning stacks over multiplies the boxes, so it leaves out those below this part of all time. */
const SMALLEST = 20_000n;

export class Boxes {
  constructor() {
    /** By id. The first holds all.
     * @type {Box[]} */
    this.all = [];
    this.root = this.make("all", undefined, true);
  }

  /**
   * @param {string} name
   * @param {Box | undefined} parent
   * @param {boolean} isThread
   */
  make(name, parent, isThread) {
    /** @type {Box} */
    const box = {
      id: this.all.length,
      name,
      total: 0n,
      own: 0n,
      before: 0n,
      count: 0,
      isThread,
      parent,
      children: new Map(),
    };
    this.all.push(box);
    parent?.children.set(name, box);
    return box;
  }

  /**
   * @param {Box} parent
   * @param {Nodes[0]} node
   * @param {string} unnamed
   */
  child(parent, [outer, label], unnamed) {
    const name = (label ?? unnamed) || "thread";
    return parent.children.get(name) ?? this.make(name, parent, outer === null);
  }

  /** Adds stacks with their outermost calls first.
   * @param {Nodes} nodes
   * @param {"total" | "before"} side
   * @param {string} unnamed what a pair is called */
  addDownward(nodes, side, unnamed) {
    /** @type {Box[]} */
    const made = [];
    for (const node of nodes) {
      const [outer, , total, own, count] = node;
      const box = this.child(outer === null ? this.root : made[outer], node, unnamed);
      made.push(box);
      box[side] += BigInt(total);
      if (outer === null) this.root[side] += BigInt(total);
      if (side === "total")
        Object.assign(box, { own: box.own + BigInt(own), count: box.count + count });
    }
  }

  /** Adds each stack's own time under its innermost function, and then under that one's callers.
   * @param {Nodes} nodes
   * @param {"total" | "before"} side
   * @param {string} unnamed */
  addUpward(nodes, side, unnamed) {
    const whole = nodes.reduce((sum, node) => sum + BigInt(node[3]), 0n);
    this.root[side] += whole;
    for (const innermost of nodes.filter((node) => node[3] !== "0")) {
      const own = BigInt(innermost[3]);
      let box = this.root;
      /** @type {Nodes[0] | undefined} */
      let node = innermost;
      while (node) {
        const isKnown = box.children.has(node[1] ?? unnamed);
        if (box !== this.root && !isKnown && own * SMALLEST < whole) break;
        box = this.child(box, node, unnamed);
        box[side] += own;
        node = node[0] === null ? undefined : nodes[node[0]];
      }
    }
  }
}

/** The time in the boxes that `fits` accepts, where one inside another counts once.
 * @param {Box} box
 * @param {(box: Box) => boolean} fits
 * @returns {bigint} */
export function timeIn(box, fits) {
  if (fits(box)) return box.total;
  return [...box.children.values()].reduce((sum, child) => sum + timeIn(child, fits), 0n);
}
