// The sum of each chunk of each line. Needs `Element`, `Wide`, `Result` and `ITEMS`.
#include "team.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) sum(
    Tiling tiling, const Element* __restrict__ x, Result* __restrict__ out) {
  const Team<ITEMS> team(tiling);
  const Wide total = team.reduce<Total<Wide>>(x, Element{}, tiling.tiles).sum;
  if (is_integer<Wide>) team.publish(out, convert<Result>(convert<int64>(total)));
  else team.publish(out, convert<Result>(total));
}
