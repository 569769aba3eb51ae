// Draws what is too narrow to be seen, so that each pixel shows the true shares of its time.

/** @import { Pen } from "./canvas.js" */

/** The share of each column of pixels that something covers. */
export class Columns {
  /** @param {number} width */
  constructor(width) {
    this.shares = new Float32Array(Math.ceil(width));
  }

  /** Spreads `share` evenly between two positions.
   * @param {number} left
   * @param {number} right
   * @param {number} share */
  add(left, right, share) {
    const last = Math.min(right, this.shares.length);
    for (let column = Math.max(0, Math.floor(left)); column < last; column++) {
      this.shares[column] += share * (Math.min(right, column + 1) - Math.max(left, column));
    }
  }
}

/** Stacks the layers from the bottom of a band, each column as high as its share.
 * @param {Pen} pen
 * @param {[Columns, (column: number) => string][]} layers each with its colour
 * @param {{top: number, height: number}} band */
export function drawColumns(pen, layers, { top, height }) {
  const below = new Float32Array(layers[0][0].shares.length);
  for (const [{ shares }, colourOf] of layers) {
    let style = "";
    for (let column = 0, next = 1; column < shares.length; column = next++) {
      const share = shares[column];
      if (!share) continue;
      const own = colourOf(column);
      const isSame = () =>
        shares[next] === share && below[next] === below[column] && colourOf(next) === own;
      while (isSame()) next++;
      if (own !== style) pen.fillStyle = own;
      style = own;
      const upper = Math.min(1, below[column] + share);
      pen.fillRect(
        column,
        top + height * (1 - upper),
        next - column,
        height * (upper - below[column]),
      );
      below.fill(upper, column, next);
    }
  }
}
