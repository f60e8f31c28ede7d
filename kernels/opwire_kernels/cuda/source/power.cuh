// Real powers. Those of a float32 are worked out in pairs of float32, to about 1 ulp.
//
// CUDA's `powf` may be 4 ulp from the rounded result, which is past our bound, and it can't take an
// exponent that is no float32, as `y - 1` is in the gradient. float64 is slow on most GPUs.
#pragma once
#include "dtypes.cuh"

struct FloatPair { float high, low; };

__forceinline__ FloatPair exact_difference(float a, float b) {
  const float high = a - b, lost = high - a;
  return {high, (a - (high - lost)) - (b + lost)};
}

// To about 2**-34 of its size, for x >= 0.
__forceinline__ FloatPair log2_pair(float x) {
  const bool subnormal = x < 0x1p-126f;
  const int bits = __float_as_uint(subnormal ? x * 0x1p24f : x);
  const int exponent = (bits - 0x3f3504f3) >> 23;
  const float m = __uint_as_float(bits - exponent * (1 << 23));  // from sqrt(1/2) to sqrt(2)
  const float whole = exponent - (subnormal ? 24 : 0);

  // log(m) = 2 atanh(s) = 2 (s + s**3 / 3 + s**5 / 5 + ...) for s = (m - 1) / (m + 1).
  const float f = m - 1, inverse = __fdividef(1.0f, m + 1), s = f * inverse;
  const float s_low = inverse * fmaf(-s, f, fmaf(-2.0f, s, f));
  const float t = s * s, cube = t * s;
  const float cube_low = fmaf(fmaf(s, s, -t), s, fmaf(t, s, -cube));
  constexpr float third = 1.0 / 3, third_low = 1.0 / 3 - third;
  float rest = fmaf(t, 1.0f / 13, 1.0f / 11);
  rest = fmaf(t, fmaf(t, fmaf(t, fmaf(t, rest, 1.0f / 9), 1.0f / 7), 1.0f / 5), third_low);
  const float series = fmaf(cube, third, s);
  float series_low = fmaf(cube, third, s - series) + fmaf(s_low, t, s_low);
  series_low = fmaf(cube, rest, fmaf(cube_low, third, series_low));

  constexpr double exact_scale = 2.8853900817779268;  // 2 / log(2)
  constexpr float scale = exact_scale, scale_low = exact_scale - scale;
  const float high = fmaf(series, scale, whole);
  const float low = fmaf(series, scale_low, fmaf(series, scale, whole - high));
  return {x == 0 ? -infinity() : x < infinity() ? high : x, fmaf(series_low, scale, low)};
}

// Taylor's series, whose coefficients are log(2)**k / k!, for f up to a little over 1/2 in size.
__forceinline__ float exp2_near_zero(float f) {
  float sum = fmaf(f, 1.52527338e-5f, 1.54035304e-4f);
  sum = fmaf(f, fmaf(f, fmaf(f, sum, 1.33335581e-3f), 9.61812911e-3f), 5.55041087e-2f);
  return fmaf(f, fmaf(f, fmaf(f, sum, 0.240226507f), 0.693147181f), 1.0f);
}

// c * 2 ** (a * b). The power alone may be far out of range.
__forceinline__ float scaled_exp2(float c, FloatPair a, FloatPair b) {
  const float high = a.high * b.high;
  const float low = fmaf(a.low, b.high, fmaf(a.high, b.low, fmaf(a.high, b.high, -high)));

  constexpr float rounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const float rounded = high + rounder;
  const unsigned twice_biased = __float_as_uint(rounded) - __float_as_uint(rounder) + 2 * 127;
  const unsigned biased = twice_biased / 2;
  const float fraction = exp2_near_zero(high - (rounded - rounder) + low);
  const float power =
      fraction * __uint_as_float(biased << 23) * c * __uint_as_float((twice_biased - biased) << 23);
  return fabs(high) < 250 ? power : c * (high > 0 ? infinity() : high < 0 ? 0.0f : high);
}

__forceinline__ float exp32(float x) {
  constexpr double log2_e = 1.4426950408889634;
  return scaled_exp2(1, {x, 0}, {float(log2_e), float(log2_e - float(log2_e))});
}

// c * x ** (y - n), for x >= 0.
__forceinline__ float size_of_power(float c, float x, float y, float n) {
  const float size = scaled_exp2(c, exact_difference(y, n), log2_pair(x));
  return y == n || x == 1 ? c : size;
}

inline double size_of_power(double c, double x, double y, double n) {
  const double exponent = y - n;
  const bool rounded = (exponent + n != y || y - exponent != n) && x != 0 && isfinite(x);
  double size = pow(x, rounded ? y : exponent);
  for (int i = 0; rounded && i < n; ++i) size /= x;
  return c * size;
}

template <class Real> __forceinline__ bool is_odd(Real y) { return floor(y / 2) != y / 2; }

// c * x ** (y - n) for a small integer n, with the signs and NaNs of C's `pow`.
template <class Real> __forceinline__ Real real_power(Real c, Real x, Real y, Real n) {
  const Real size = size_of_power(c, fabs(x), y, n);
  if (!signbit(x) || isinf(y)) return size;
  if (floor(y) != y) return x < 0 && isfinite(x) ? not_a_number() : size;
  return is_odd(y) != is_odd(n) ? -size : size;
}
