// The twelve dtypes, under their own names, and the conversions that scans need.
#pragma once
#include "ptx.cuh"

using uint8 = unsigned char;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint64 = unsigned long long;
struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };
using float32 = float;
using float64 = double;
template <class Real> struct alignas(2 * sizeof(Real)) Complex { Real re, im; };
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_complex = is_same<T, complex64> || is_same<T, complex128>;

// A float32 that is odd if it is inexact, so that it never passes for a tie of 16 bits.
inline float round_to_odd(double x) {
  const float truncated = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(truncated) | (truncated != x));
}

inline unsigned short float_to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

// A real number, rounded once. A float is never converted to an integer.
template <class To, class From> To convert(From x) {
  if constexpr (is_same<From, float16>) return half_to_float(x.bits);
  else if constexpr (is_same<From, bfloat16>) return __uint_as_float(x.bits * 65536u);
  else if constexpr (is_complex<To>) return {decltype(To::re)(x), 0};
  else if constexpr (is_same<To, float16>) return {float_to_half(round_to_odd(x))};
  else if constexpr (is_same<To, bfloat16>) return {float_to_bfloat16(round_to_odd(x))};
  else return To(x);
}
