const { Logger, makeWorkerUtils, run } = require("graphile-worker");
const tally = require("./tally.cjs");

const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});
// The settings of https://worker.graphile.org/docs/performance
const preset = {
  worker: {
    connectionString: process.env.BENCH_URL,
    concurrentJobs: 24,
    maxPoolSize: 25,
    localQueue: { size: Number(process.env.BENCH_SETTING) },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  },
};
let utils;

module.exports = {
  work() {
    process.env.NO_LOG_SUCCESS = "1";
    run({ preset, logger, taskList: { empty: ({ number }) => tally.start(number) } });
  },
  async setup() {
    utils = await makeWorkerUtils({ preset, logger });
    await utils.migrate();
  },
  dispatch: (number) => utils.addJob("empty", { number }),
  bulk: (numbers) =>
    utils.addJobs(numbers.map((number) => ({ identifier: "empty", payload: { number } }))),
  async unfinished() {
    const count = "SELECT count(*) FROM graphile_worker.jobs";
    const { rows } = await utils.withPgClient((client) => client.query(count));
    return Number(rows[0].count);
  },
};
