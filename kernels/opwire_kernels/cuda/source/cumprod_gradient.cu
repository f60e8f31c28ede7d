// P[j] * S[j], where P is the exclusive product of x, and S[j] = g[j] + x[j+1] * S[j+1].
// Needs `Element`, `Summary`, `ITEMS` and `EXCLUSIVE`. A chunk is one tile.
//
// What runs backward is T[j] = x[j] * S[j] = x[j] * (g[j] + T[j+1]), for then the factor of a
// stretch's map is also its product, and one summary serves both directions.
#include "team.cuh"

using Number = decltype(Summary::term);

// Rare, so it stays out of line, where it costs the others no registers.
inline __noinline__ Summary with_infinities(Array<Element, ITEMS> x, Array<Element, ITEMS> g) {
  Summary map = Summary::none();
#pragma unroll 1
  for (int i = ITEMS - 1; i >= 0; --i) {
    map = map.then(Summary::adding(convert<double>(g[i])));
    map = map.then(Summary::multiplying(convert<double>(x[i])));
  }
  return map;
}

struct Stretch {
  Array<Element, ITEMS> x, g;

  Stretch(Team<ITEMS> team, const Element* factors, const Element* weights) {
    // The exclusive gradient is the inclusive one of x[:-1] and g[1:].
    team.length -= EXCLUSIVE;
    x = team.fetch(factors, convert<Element>(1));
    g = team.fetch(weights + EXCLUSIVE * team.step, Element{});
    x = team.arrange(x);
    g = team.arrange(g);
  }

  Summary summary() const {
    const Number last = Number::of(x[ITEMS - 1]);
    Summary map = {last, last * Number::of(g[ITEMS - 1])};
#pragma unroll
    for (int i = ITEMS - 2; i >= 0; --i) {
      const Number factor = Number::of(x[i]);
      map = {factor * map.factor, factor * (Number::of(g[i]) + map.term)};
    }
    return is_complex<Element> || map.factor.is_finite() ? map : with_infinities(x, g);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) summarize(
    Tiling tiling, const Element* __restrict__ x, const Element* __restrict__ g,
    Summary* __restrict__ summaries) {
  const Team<ITEMS> team(tiling);
  team.publish(summaries, team.total(Stretch(team, x, g).summary(), Direction::backward));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) sweep(
    Tiling tiling, const Element* __restrict__ x, const Element* __restrict__ g,
    const Summary* __restrict__ earlier_chunks, const Summary* __restrict__ later_chunks,
    Element* __restrict__ out) {
  const Team<ITEMS> team(tiling);
  const Stretch stretch(team, x, g);
  const Summary own = stretch.summary();
  Summary later = team.carry(later_chunks);
  Number t = team.scan(own, later, Direction::backward).at_zero();

  Number earlier = team.carry(earlier_chunks).slope();
  Array<Number, ITEMS> p;
  p[0] = team.scan(own.slope(), earlier);
#pragma unroll
  for (int i = 1; i < ITEMS; ++i) p[i] = p[i - 1] * Number::of(stretch.x[i - 1]);

  Array<Element, ITEMS> gradient;
#pragma unroll
  for (int i = ITEMS - 1; i >= 0; --i) {
    const Number s = Number::of(stretch.g[i]) + t;
    const bool unused = EXCLUSIVE && team.first() + i == team.length - 1;
    gradient[i] = convert<Element>((p[i] * s).value());
    if (unused) gradient[i] = {};
    t = Number::of(stretch.x[i]) * s;
  }
  team.write(out, gradient);
}
