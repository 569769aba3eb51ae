// What all drawings share: sharp pixels, colours, and the way from times to them.

/** @import { Range } from "./state.js" */
import { clamp } from "./state.js";

/** @typedef {CanvasRenderingContext2D} Pen */

/** @type {Map<string, string>} */
const colours = new Map();

export function forgetColours() {
  colours.clear();
}

/** @param {string} name of a variable in the style sheet */
export function colour(name) {
  const known = colours.get(name) ?? getComputedStyle(document.body).getPropertyValue(`--${name}`);
  colours.set(name, known);
  return known;
}

/** @type {Map<string, number>} */
let ordinals = new Map();

/** Names that are near each other in the list get hues that are far apart.
 * @param {string[]} names */
export function orderColours(names) {
  ordinals = new Map([...new Set(names)].map((name, ordinal) => [name, ordinal]));
  forgetColours();
}

/** A name that is not in the list joins its end.
 * @param {string} name */
function ordinalOf(name) {
  const ordinal = ordinals.get(name) ?? ordinals.size;
  ordinals.set(name, ordinal);
  return ordinal;
}

/** In steps of the golden ratio. Red is kept for loss.
 * @param {string} name */
const hue = (name) => 55 + 280 * ((0.7 + ordinalOf(name) * 0.618034) % 1);

/** @param {string} name */
export function sliceColour(name) {
  const known = colours.get(`=${name}`) ?? `oklch(${colour("lightness")} 0.11 ${hue(name)})`;
  colours.set(`=${name}`, known);
  return known;
}

/** @param {string} name */
export function markColour(name) {
  const known = colours.get(`+${name}`) ?? `oklch(${colour("mark-lightness")} 0.13 ${hue(name)})`;
  colours.set(`+${name}`, known);
  return known;
}

/** Clears a canvas, at this size in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height */
export function penFor(canvas, width, height) {
  const pixels = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== pixels[0] || canvas.height !== pixels[1])
    [canvas.width, canvas.height] = pixels;
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = /** @type {Pen} */ (canvas.getContext("2d"));
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

export class Scale {
  /**
   * @param {Range} range
   * @param {number} width
   */
  constructor([begin, end], width) {
    this.begin = begin;
    this.width = width;
    this.perNs = width / Number(end - begin);
  }

  /** Never far outside, where a canvas loses its precision.
   * @param {bigint} time */
  x(time) {
    return this.from(time)(0);
  }

  /** For the server's distances from `origin`.
   * @param {bigint} origin */
  from(origin) {
    const shift = Number(origin - this.begin);
    return (/** @type {number} */ offset) =>
      clamp((offset + shift) * this.perNs, -20, this.width + 20);
  }

  /** @param {number} x */
  time(x) {
    return this.begin + BigInt(Math.round(x / this.perNs));
  }
}

/**
 * @param {Pen} pen
 * @param {string} name
 * @param {number} x
 * @param {number} y
 * @param {number} width
 * @param {number} height
 */
export function fill(pen, name, x, y, width, height) {
  pen.fillStyle = colour(name);
  pen.fillRect(x, y, width, height);
}

/** Writes as much of `text` as fits.
 * @param {Pen} pen
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} room */
export function write(pen, text, x, y, room) {
  if (room < 18) return;
  const needed = pen.measureText(text).width;
  const letters = Math.floor((text.length * (room - 12)) / needed);
  pen.fillText(needed <= room ? text : `${text.slice(0, Math.max(1, letters))}…`, x, y, room);
}

/** The events in each column of pixels.
 * @param {number[]} runs
 * @param {(offset: number) => number} x
 * @param {number} width */
export function density(runs, x, width) {
  const columns = new Float64Array(width);
  for (let at = 0; at < runs.length; at += 5) {
    const left = x(runs[at]);
    const right = x(runs[at + 1]);
    const count = runs[at + 3];
    for (let column = Math.max(0, Math.floor(left)); column <= right && column < width; column++) {
      const covered = Math.min(right, column + 1) - Math.max(left, column);
      columns[column] += right > left ? (count * covered) / (right - left) : count;
    }
  }
  return columns;
}

/** Returns a trigger that draws once, at the next frame.
 * @param {() => void} draw */
export function eachFrame(draw) {
  let frame = 0;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  };
}
