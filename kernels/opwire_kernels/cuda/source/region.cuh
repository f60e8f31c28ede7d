// What the kernel of a region is assembled from. See regions.py.
#pragma once
#include "indexing.cuh"
#include "ops.cuh"

// Where element `flat` of the region is, in an operand that has only the axes whose bits are set.
template <uint64 AXES, int RANK> Index offset_of(const Array<Divisor, RANK>& shape, Index flat) {
  const Array<Index, RANK> at = coordinates(shape, flat);
  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) {
    if (AXES >> axis & 1) offset = offset * shape[axis].value + at[axis];
  }
  return offset;
}

// A broadcast operand, where packs may cross from one row to the next.
template <uint64 AXES, int N, int RANK, class T>
Array<T, N> gather(Pack<N> pack, const Array<Divisor, RANK>& shape, const T* data) {
  Array<T, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = data[offset_of<AXES>(shape, pack.first + i)];
  return values;
}

// A broadcast operand, where rows are whole packs.
template <uint64 AXES, int N, int RANK, class T>
Array<T, N> gather_in_row(Pack<N> pack, const Array<Divisor, RANK>& shape, const T* data) {
  const Index offset = offset_of<AXES>(shape, pack.first);
  if constexpr (AXES >> (RANK - 1)) {
    return Pack<N>{offset}.load(data);
  } else {
    Array<T, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = data[offset];
    return values;
  }
}

// The program's first division by zero is the lowest number noted, in whatever order blocks run.
inline void note_fault(unsigned* fault, unsigned number) {
  if (*(volatile unsigned*)fault > number) atomicMin(fault, number);
}
