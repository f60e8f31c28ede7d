// C[0] = 0, C[1] = b[0], C[j+1] = b[j] + a[j] * C[j].
// Needs `Element`, `Summary` and `ITEMS`. A chunk is one tile.
#include "team.cuh"

using Number = decltype(Summary::term);

struct Stretch {
  Array<Element, ITEMS> a, b;

  Stretch(const Team<ITEMS>& team, const Element* factors, const Element* terms) {
    a = team.fetch(factors, convert<Element>(1));
    b = team.fetch(terms, Element{});
    a = team.arrange(a);
    b = team.arrange(b);
    if (team.first() == 0) a[0] = convert<Element>(1);  // it has no part in C, even if it is NaN
  }

  Number after(int i, Number c) const { return Number::of(b[i]) + Number::of(a[i]) * c; }

  Summary summary() const {
    Summary map = {Number::of(a[0]), Number::of(b[0])};
#pragma unroll
    for (int i = 1; i < ITEMS; ++i) map = {map.factor * Number::of(a[i]), after(i, map.term)};
    return map;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) summarize(
    Tiling tiling, const Element* __restrict__ a, const Element* __restrict__ b,
    Summary* __restrict__ summaries) {
  const Team<ITEMS> team(tiling);
  team.publish(summaries, team.total(Stretch(team, a, b).summary()));
}

extern "C" __global__ void __launch_bounds__(THREADS) sweep(
    Tiling tiling, const Element* __restrict__ a, const Element* __restrict__ b,
    const Summary* __restrict__ carries, Element* __restrict__ out) {
  const Team<ITEMS> team(tiling);
  const Stretch stretch(team, a, b);
  Summary carry = team.carry(carries);
  Number c = team.scan(stretch.summary(), carry).at_zero();
  Array<Element, ITEMS> results;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    results[i] = c.value();
    c = stretch.after(i, c);
  }
  team.write(out, results);
}
