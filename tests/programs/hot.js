// Spends 400 ms in outer > inner, and prints the path of its perf map.
function inner(value) {
  for (let step = 0; step < 1e6; step++) value = (value * 31 + step) | 0;
  return value;
}

function outer() {
  const start = process.cpuUsage();
  let value = 1;
  while (process.cpuUsage(start).user < 400e3) value = inner(value);
  return value;
}

console.log(`/tmp/perf-${process.pid}.map`);
outer();
