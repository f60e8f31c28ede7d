// What a stretch of a line comes to. Each kind of summary has:
//
//   none()       the summary of no elements
//   then(later)  the summary of two adjacent stretches
//   tidy()       the same value, fit for a few hundred more `then`
//   from(lane)   the summary that another thread of the warp holds
#pragma once
#include "complex.cuh"

template <class T> T shuffle(T x, int lane) { return __shfl_sync(0xffffffff, x, lane); }
inline complex128 shuffle(complex128 z, int lane) {
  return {shuffle(z.re, lane), shuffle(z.im, lane)};
}

// A sum. Integers are unsigned, so that overflow wraps.
template <class Wide> struct Total {
  Wide sum;

  template <class T> static Total of(T x) { return {convert<Wide>(x)}; }
  static Total none() { return {}; }
  Total then(Total later) const { return {sum + later.sum}; }
  Total tidy() const { return *this; }
  Total from(int lane) const { return {shuffle(sum, lane)}; }
};
