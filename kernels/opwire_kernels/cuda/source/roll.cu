// Roll, in one pass. Needs `Word`, an element of the right size, `LANES` and `RANK`.
#include "indexing.cuh"

struct Source {
  Index offset;
  Index run;  // how many elements from here on are adjacent in both the input and the output
};

inline Source source_of(
    const Array<Divisor, RANK>& shape, const Array<Index, RANK>& shifts, Index flat) {
  const Array<Index, RANK> at = coordinates(shape, flat);
  Source source = {0, 0};
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) {
    const Index length = shape[axis].value, from = at[axis] - shifts[axis];
    source.offset = source.offset * length + (from < 0 ? from + length : from);
    source.run = from < 0 ? -from : length - at[axis];
  }
  return source;
}

// Stores are wide. Loads can't be, for the shift spoils their alignment, but a warp's share lines.
extern "C" __global__ void __launch_bounds__(THREADS) roll(
    Index size, Array<Divisor, RANK> shape, Array<Index, RANK> shifts,
    const Word* __restrict__ x, Word* __restrict__ out) {
  for_each_pack<LANES>(size, [&](auto pack) {
    constexpr int lanes = decltype(pack)::lanes;
    const Source source = source_of(shape, shifts, pack.first);
    Array<Word, lanes> words;
    if (source.run >= lanes) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) words[i] = x[source.offset + i];
    } else {
#pragma unroll
      for (int i = 0; i < lanes; ++i) words[i] = x[source_of(shape, shifts, pack.first + i).offset];
    }
    pack.store(out, words);
  });
}
