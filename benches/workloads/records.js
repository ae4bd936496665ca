// Builds, sorts, serialises and compresses records, and prints a digest of them.
const { createHash } = require('crypto');
const { deflateSync } = require('zlib');

const digest = createHash('sha1');
for (let round = 0; round < 24; round++) {
  const records = Array.from({ length: 40000 }, (_, id) => ({ id, name: `n${(id * 7919) % 10007}`, tags: [id, id * round] }));
  records.sort((one, other) => (one.name < other.name ? -1 : one.name > other.name ? 1 : 0));
  digest.update(deflateSync(JSON.stringify(JSON.parse(JSON.stringify(records))), { level: 1 }));
}
console.log(digest.digest('hex'));
