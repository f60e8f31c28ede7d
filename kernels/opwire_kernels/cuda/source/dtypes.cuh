// The twelve dtypes, under their own names, and `convert`, which follows the rules of `cast`.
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
template <class T> constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;
template <class T> constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_complex = is_same<T, complex64> || is_same<T, complex128>;
template <class T> constexpr bool is_integer = !is_half<T> && !is_float<T> && !is_complex<T>;

inline float infinity() { return __uint_as_float(0x7f800000); }
inline float not_a_number() { return __uint_as_float(0x7fc00000); }

template <class T> bool is_zero(T x) { return x == 0; }
template <class Real> bool is_zero(Complex<Real> z) { return z.re == 0 && z.im == 0; }

// A float32 that is odd if it is inexact, so that it never passes for a tie of 16 bits.
template <class T> float round_to_odd(T x) {
  if constexpr (is_same<T, float>) {
    return x;
  } else if constexpr (is_same<T, double>) {
    const float truncated = __double2float_rz(x);
    return __uint_as_float(__float_as_uint(truncated) | (truncated != x));
  } else {
    const float truncated = __ll2float_rz(x);
    return __uint_as_float(__float_as_uint(truncated) | (int64(truncated) != x));
  }
}

inline unsigned short float_to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

template <class Integer, class Real> Integer saturate(Real x) {
  constexpr int digits = 8 * sizeof(Integer) - !is_same<Integer, uint8>;
  constexpr Integer highest = (1ull << digits) - 1, lowest = ~highest;
  if (x >= Real(1ull << digits)) return highest;
  return x > Real(lowest) ? Integer(x) : x == x ? lowest : 0;
}

template <class To, class From> To convert(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<From, float16>) return convert<To>(half_to_float(x.bits));
  else if constexpr (is_same<From, bfloat16>) return convert<To>(__uint_as_float(x.bits * 65536u));
  else if constexpr (is_same<To, bool>) return !is_zero(x);
  else if constexpr (is_complex<From> && is_complex<To>) {
    return {decltype(To::re)(x.re), decltype(To::im)(x.im)};
  }
  else if constexpr (is_complex<From>) return convert<To>(x.re);
  else if constexpr (is_complex<To>) return {decltype(To::re)(x), 0};
  else if constexpr (is_same<To, float16>) return {float_to_half(round_to_odd(x))};
  else if constexpr (is_same<To, bfloat16>) return {float_to_bfloat16(round_to_odd(x))};
  else if constexpr (is_float<From> && is_integer<To>) return saturate<To>(x);
  else return To(x);
}
