// The cumulative product. Needs `Element`, `Summary`, `ITEMS` and `EXCLUSIVE`.
#include "team.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) summarize(
    Tiling tiling, const Element* __restrict__ x, Summary* __restrict__ summaries) {
  const Team<ITEMS> team(tiling);
  team.publish(summaries, team.reduce<Summary>(x, convert<Element>(1), tiling.tiles));
}

// Left alone, the compiler takes so many registers that too few loads are in flight.
extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Element) <= 4 ? 3 : 2) sweep(
    Tiling tiling, const Element* __restrict__ x, const Summary* __restrict__ carries,
    Element* __restrict__ out) {
  const Element one = convert<Element>(1);
  Team<ITEMS> team(tiling);
  Summary carry = team.carry(carries);
  Array<Element, ITEMS> fetched = team.fetch(x, one);
  for (Index left = tiling.tiles; left > 0; --left, team = team.next_tile()) {
    Array<Element, ITEMS> items = team.arrange(fetched);
    if (left > 1) fetched = team.next_tile().fetch(x, one);  // on its way during the work below

    Array<Summary, ITEMS> products;
    products[0] = Summary::of(items[0]);
#pragma unroll
    for (int i = 1; i < ITEMS; ++i) products[i] = products[i - 1].then(Summary::of(items[i]));
    const Summary before = team.scan(products[ITEMS - 1], carry);

    // A complex 1 is no true identity: (1 + 0i) * inf has a NaN part.
    const bool alone = is_complex<Element> && team.first() == 0;
    if (EXCLUSIVE) items[0] = convert<Element>(before.value());
#pragma unroll
    for (int i = EXCLUSIVE; i < ITEMS; ++i) {
      const Summary own = products[i - EXCLUSIVE];
      items[i] = convert<Element>((alone ? own : before.then(own)).value());
    }
    team.write(out, items);
  }
}
