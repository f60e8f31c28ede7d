// Arithmetic in complex128, with no overflow on the way.
//
// The long functions are not inlined: a region would hold a copy for each use in each lane.
#pragma once
#include "dtypes.cuh"

inline complex128 operator+(complex128 a, complex128 b) { return {a.re + b.re, a.im + b.im}; }
inline complex128 operator*(complex128 a, double b) { return {a.re * b, a.im * b}; }
inline complex128 operator*(complex128 a, complex128 b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

namespace complex_math {

inline complex128 undefined() { return {not_a_number(), not_a_number()}; }
inline complex128 conjugate(complex128 z) { return {z.re, -z.im}; }
inline bool is_finite(complex128 z) { return isfinite(z.re) && isfinite(z.im); }
inline bool is_infinite(complex128 z) { return isinf(z.re) || isinf(z.im); }
inline double larger_part(complex128 z) { return fmax(fabs(z.re), fabs(z.im)); }
inline double norm(complex128 z) { return fma(z.re, z.re, z.im * z.im); }
inline complex128 shifted(complex128 z, int by) { return {ldexp(z.re, by), ldexp(z.im, by)}; }

inline complex128 infinite_direction(complex128 z) {
  return {copysign(isinf(z.re) ? 1.0 : 0.0, z.re), copysign(isinf(z.im) ? 1.0 : 0.0, z.im)};
}

// A power of two that brings `z` to where its parts can be squared.
inline double safe_scale(complex128 z) {
  const double size = larger_part(z);
  return size > 1e150 ? 0x1p-600 : size < 1e-150 ? 0x1p600 : 1.0;
}

inline double modulus(complex128 z) {
  const double scale = safe_scale(z), back = scale < 1 ? 0x1p600 : scale > 1 ? 0x1p-600 : 1.0;
  return is_infinite(z) ? infinity() : ::sqrt(norm(z * scale)) * back;
}

inline complex128 sgn(complex128 z) {
  if (is_zero(z)) return {0, 0};
  if (is_infinite(z) && !isnan(z.re) && !isnan(z.im)) z = infinite_direction(z);
  z = z * safe_scale(z);
  const double length = ::sqrt(norm(z));
  return {z.re / length, z.im / length};
}

inline complex128 plain_quotient(complex128 x, complex128 y) {
  const double size = norm(y);
  return {fma(x.re, y.re, x.im * y.im) / size, fma(x.im, y.re, -x.re * y.im) / size};
}

inline __noinline__ complex128 extreme_quotient(complex128 x, complex128 y) {
  if (is_finite(x) && is_finite(y)) {
    const int up = is_zero(x) ? 0 : ilogb(larger_part(x)), down = ilogb(larger_part(y));
    return shifted(plain_quotient(shifted(x, -up), shifted(y, -down)), up - down);
  }
  if (is_finite(x) && is_infinite(y)) return sgn(x) * conjugate(infinite_direction(y)) * 0.0;
  if (is_infinite(x) && is_finite(y)) return infinite_direction(x) * conjugate(y) * infinity();
  return undefined();
}

inline bool is_moderate(complex128 z, double limit) {
  return larger_part(z) > 1 / limit && larger_part(z) < limit;
}

inline complex128 divide(complex128 x, complex128 y) {
  if (y.im == 0) return {x.re / y.re, x.im / y.re};
  if (is_moderate(x, 1e100) && is_moderate(y, 1e100)) return plain_quotient(x, y);
  return extreme_quotient(x, y);
}

inline double log_modulus(complex128 z) {
  if (!is_finite(z)) return modulus(z);
  const double large = larger_part(z), small = fmin(fabs(z.re), fabs(z.im));
  // Near the unit circle, the two logarithms below would cancel.
  if (large > 0.5 && large < 2) return log1p(fma(small, small, (large - 1) * (large + 1))) / 2;
  const double ratio = small == 0 ? 0 : small / large;
  return ::log(large) + log1p(ratio * ratio) / 2;
}

inline __noinline__ complex128 log(complex128 z) { return {log_modulus(z), atan2(z.im, z.re)}; }

inline __noinline__ complex128 exp(complex128 z) {
  if (z.im == 0) return {::exp(z.re), z.im};
  if (isinf(z.re) && !isfinite(z.im)) return {::exp(z.re), z.re < 0 ? 0 : not_a_number()};
  complex128 turn;
  sincos(z.im, &turn.im, &turn.re);
  if (z.re < 709) return turn * ::exp(z.re);
  // A part may fit though the modulus does not.
  constexpr double exp_709 = 8.218407461554972e307;
  return turn * exp_709 * ::exp(z.re - 709);
}

inline __noinline__ complex128 sqrt(complex128 z) {
  if (isinf(z.im)) return {infinity(), z.im};
  if (is_zero(z)) return {0, z.im};
  const double scale = safe_scale(z);
  const complex128 scaled = z * scale;
  const double major = ::sqrt((fabs(scaled.re) + modulus(scaled)) / 2) / ::sqrt(scale);
  const double minor = fabs(z.im) / (2 * major);
  if (z.re < 0) return {minor, copysign(major, z.im)};
  return {major, copysign(minor, z.im)};
}

inline __noinline__ complex128 pow(complex128 x, complex128 y) {
  if (is_zero(y)) return {1, 0};
  if (is_zero(x)) {
    if (y.re > 0) return {0, 0};
    return {y.re < 0 ? infinity() : not_a_number(), not_a_number()};
  }
  if (y.im != 0) return exp(y * log(x));
  if (y.re == 1) return x;
  if ((y.re == 2 || y.re == 3 || y.re == 4) && is_moderate(x, 1e70)) {
    const complex128 square = x * x;  // so that (1 + 1j) ** 2 is 2j exactly
    return y.re == 2 ? square : square * (y.re == 3 ? x : square);
  }
  return exp(log(x) * y.re);
}

inline __noinline__ complex128 pow_term(complex128 c, complex128 x, complex128 y, double n) {
  if (is_zero(c)) return {0, 0};
  // For a small y, the error of x ** (y - n) would be far more than that of x ** y.
  const int divisions = norm(y) < 0.25 && !is_zero(x) && is_finite(x) ? int(n) : 0;
  complex128 term = pow(x, {y.re - (n - divisions), y.im});
  for (int i = 0; i < divisions; ++i) term = divide(term, x);
  return c * term;
}

}  // namespace complex_math
