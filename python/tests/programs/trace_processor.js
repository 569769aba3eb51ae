// Runs Perfetto's trace processor, which is built as a web worker, on the requests in the standard
// input. The argument is the folder that holds it.

const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
const read = (name) => fs.readFileSync(path.join(folder, path.basename(name)));
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "http://localhost/engine_bundle.js" },
  XMLHttpRequest: class {
    open(_method, url) {
      this.response = read(url);
    }
    send() {}
  },
  console: { log() {}, warn() {}, error: console.error, assert: console.assert },
  ...{ crypto, performance, setTimeout, TextDecoder, Uint8Array, URL },
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

// The worker finishes its start in a promise.
setTimeout(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  worker.onmessage({ data: port });
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
});
