// The middle pass of a scan: from each chunk's summary, that of all the chunks before it.
// Needs `Summary` and `ITEMS`. It is a scan too, whose own chunks are one tile each.
#include "team.cuh"

inline Summary combined(const Array<Summary, ITEMS>& items) {
  Summary all = items[0];
#pragma unroll
  for (int i = 1; i < ITEMS; ++i) all = all.then(items[i]);
  return all;
}

extern "C" __global__ void __launch_bounds__(THREADS) summarize(
    Tiling tiling, const Summary* __restrict__ chunks, Summary* __restrict__ summaries) {
  const Team<ITEMS> team(tiling);
  team.publish(summaries, team.total(combined(team.read(chunks, Summary::none()))));
}

extern "C" __global__ void __launch_bounds__(THREADS) sweep(
    Tiling tiling, const Summary* __restrict__ chunks, const Summary* __restrict__ carries,
    Summary* __restrict__ out) {
  const Team<ITEMS> team(tiling);
  const Array<Summary, ITEMS> items = team.read(chunks, Summary::none());
  Summary carry = team.carry(carries);
  Array<Summary, ITEMS> before;
  before[0] = team.scan(combined(items), carry);
#pragma unroll
  for (int i = 1; i < ITEMS; ++i) before[i] = before[i - 1].then(items[i - 1]);
  team.write(out, before);
}
