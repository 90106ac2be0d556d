// Runs a Node adapter, answering the same requests as driver.py.
const readline = require("node:readline");
const { now } = require("./tally.cjs");

const BULK_SIZE = 1000;
const TASKS = 100;
const [name, role] = process.argv.slice(2);
const adapter = require(`./${name}.cjs`);

const range = (first, length) => Array.from({ length }, (_, index) => first + index);

async function repeat(call, seconds, tasks = 1) {
  const began = now();
  let calls = 0;
  const task = async () => {
    while (now() < began + seconds) await call(calls++);
  };
  await Promise.all(Array.from({ length: tasks }, task));
  return [calls, now() - began];
}

const requests = {
  unfinished: adapter.unfinished,
  async load(jobs) {
    for (let first = 0; first < jobs; first += BULK_SIZE) {
      await adapter.bulk(range(first, Math.min(BULK_SIZE, jobs - first)));
    }
    return null;
  },
  async send(number) {
    const began = now();
    await adapter.dispatch(number);
    return began;
  },
  dispatch: (seconds) => repeat(adapter.dispatch, seconds),
  async bulk(seconds) {
    const send = (call) => adapter.bulk(range(call * BULK_SIZE, BULK_SIZE));
    const [calls, elapsed] = await repeat(send, seconds);
    return [calls * BULK_SIZE, elapsed];
  },
  adispatch: (seconds) => repeat(adapter.dispatch, seconds, TASKS),
};

async function serve() {
  await adapter.setup();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [request, ...parameters] = JSON.parse(line);
    console.log(JSON.stringify(await requests[request](...parameters)));
  }
}

if (role === "work") adapter.work();
else serve();
