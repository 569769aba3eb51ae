// busy.js ROUNDS: keeps V8's compilers, collector, exceptions and thread pool busy, and prints a digest.
const { createHash } = require("node:crypto");
const { promisify } = require("node:util");
const zlib = require("node:zlib");

const digest = createHash("sha256");

function check(number) {
  if (number % 97 === 0) {
    throw new RangeError(`refused ${number}`);
  }
  return JSON.stringify({ number, list: [number, 2, 3].map((x) => x * x) });
}

function round(number) {
  try {
    const text = check(number).replace(/\d+/g, (digits) => digits.length);
    return text + JSON.parse(check(number)).list.sort();
  } catch (error) {
    return error.message + error.stack.split("\n").length;
  }
}

async function main(rounds) {
  const kept = [];
  for (let number = 0; number < rounds; number++) {
    kept[number % 5000] = round(number);
    digest.update(kept[number % 5000]);
  }
  globalThis.gc();
  digest.update(await promisify(zlib.gzip)(kept.join()));
  console.log(digest.digest("hex"));
  console.error("finished");
}

main(Number(process.argv[2]));
