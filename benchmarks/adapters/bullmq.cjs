const { Queue, Worker } = require("bullmq");
const Redis = require("ioredis");
const tally = require("./tally.cjs");

const connection = new Redis(process.env.BENCH_URL, { maxRetriesPerRequest: null });
let queue;

module.exports = {
  work() {
    const handler = async (job) => tally.start(job.data.number);
    new Worker("bench", handler, { connection, concurrency: Number(process.env.BENCH_SETTING) });
  },
  async setup() {
    queue = new Queue("bench", { connection, defaultJobOptions: { removeOnComplete: true } });
    await queue.waitUntilReady();
  },
  dispatch: (number) => queue.add("empty", { number }),
  bulk: (numbers) => queue.addBulk(numbers.map((number) => ({ name: "empty", data: { number } }))),
  unfinished: () => queue.getJobCountByTypes("waiting", "active", "delayed", "failed"),
};
