// 64-bit indices, and the packs of elements that a thread moves with one wide access.
#pragma once
#include "dtypes.cuh"

using Index = int64;

constexpr int THREADS = 256;  // in every block
constexpr int WARP = 32;

// A GPU has no integer divider, so the host works out a multiplier. See `divisor` in kernel.py.
struct Divisor {
  Index value;
  uint64 multiplier, shift;

  // Divides `n` in place, and gives the remainder.
  Index take(Index& n) const {
    const Index quotient = (__umul64hi(n, multiplier) + n) >> shift;
    const Index remainder = n - quotient * value;
    n = quotient;
    return remainder;
  }
};

template <class T, int N> struct Array {
  T items[N];
  T& operator[](int i) { return items[i]; }
  const T& operator[](int i) const { return items[i]; }
};

template <int RANK> Array<Index, RANK> coordinates(const Array<Divisor, RANK>& shape, Index flat) {
  Array<Index, RANK> at;
#pragma unroll
  for (int axis = RANK - 1; axis > 0; --axis) at[axis] = shape[axis].take(flat);
  at[0] = flat;
  return at;
}

// `N` adjacent elements, from a multiple of `N` on. Buffers start on 256 bytes, so it is aligned.
template <int N> struct Pack {
  static constexpr int lanes = N;
  Index first;

  template <class T> struct alignas(N * sizeof(T)) Wide { Array<T, N> values; };

  template <class T> Array<T, N> load(const T* data) const {
    const Wide<T> wide = *(const Wide<T>*)__builtin_assume_aligned(data + first, sizeof(Wide<T>));
    return wide.values;
  }

  template <class T> void store(T* data, const Array<T, N>& values) const {
    *(Wide<T>*)__builtin_assume_aligned(data + first, sizeof(Wide<T>)) = Wide<T>{values};
  }
};

// Gives each thread one pack of `size` elements. What is left at the end goes one by one.
template <int N, class Work> __forceinline__ void for_each_pack(Index size, Work work) {
  const Index first = (Index(blockIdx.x) * THREADS + threadIdx.x) * N;
  if (first + N <= size) {
    work(Pack<N>{first});
  } else if constexpr (N > 1) {
#pragma unroll 1
    for (Index each = first; each < size; ++each) work(Pack<1>{each});
  }
}
