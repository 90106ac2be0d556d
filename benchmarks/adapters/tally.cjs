// All that a benchmark job does: note when it started. The same as tally.py.
const fs = require("node:fs");

let remaining = Number(process.env.BENCH_JOBS ?? 0);
const starts = new Float64Array(remaining);

// hrtime is one clock for all processes; performance.now() is not.
function now() {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds + nanoseconds / 1e9;
}

function start(number) {
  starts[number] = now();
  if (--remaining === 0) {
    fs.writeFileSync("starts.partial", starts);
    fs.renameSync("starts.partial", "starts");
  }
}

module.exports = { now, start };
