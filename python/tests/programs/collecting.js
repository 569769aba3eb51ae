// It allocates enough for V8's collector to walk the stack many times from inside JSON.stringify.
let length = 0;
for (let number = 0; number < 200000; number++) {
  length += JSON.stringify({ number, list: [number, 2, 3].map((x) => x + 1) }).length;
}
console.log(length);
