// The kernel of each elementwise op: a function of the op's name, on the working dtype.
//
// A result may be wider than that dtype. The region rounds it, once.
#pragma once
#include "complex.cuh"
#include "power.cuh"

namespace op {

// Integers are added and multiplied unsigned, so that overflow wraps. complex64 is only stored.
template <class T> auto widen(T x) {
  if constexpr (is_integer<T>) return uint64(x);
  else if constexpr (is_complex<T>) return complex128{x.re, x.im};
  else return x;
}

template <class T> T cast(T x) { return x; }

template <class T> T negative(T x) {
  if constexpr (is_complex<T>) return {-x.re, -x.im};
  else return T(-widen(x));
}

template <class T> T conj(T x) {
  if constexpr (is_complex<T>) return {x.re, -x.im};
  else return x;
}

template <class T> T add(T x, T y) {
  if constexpr (is_complex<T>) return {x.re + y.re, x.im + y.im};
  else return T(widen(x) + widen(y));
}

template <class T> T subtract(T x, T y) { return add(x, negative(y)); }

template <class T> T multiply(T x, T y) { return convert<T>(widen(x) * widen(y)); }

template <class T> auto divide(T x, T y) {
  if constexpr (is_complex<T>) return complex_math::divide(widen(x), widen(y));
  else return x / y;
}

template <class T> T trunc_divide(T x, T y) {
  if constexpr (is_float<T>) return trunc(x / y);
  else return y == 0 ? 0 : int64(y) == -1 ? negative(x) : x / y;
}

template <class T> T floor_divide(T x, T y) {
  if constexpr (is_float<T>) {
    const T quotient = x / y, whole = floor(quotient);
    if (isinf(x) && y != 0) return not_a_number();
    if (whole != quotient || isinf(whole)) return whole;
    // A quotient that was rounded to an integer may have been rounded up. The remainder tells.
    const T remainder = quotient != 0 ? fma(-quotient, y, x) : x;
    const bool below = remainder != 0 && (remainder < 0) != (y < 0);
    const T excess = floor(remainder / y);
    return excess != 0 ? whole + excess : below ? whole - 1 : whole;
  } else {
    const T quotient = trunc_divide(x, y);
    return (x < 0) != (y < 0) && multiply(quotient, y) != x ? quotient - 1 : quotient;
  }
}

template <class T> T unless_zero(T x, T y) { return is_zero(x) ? convert<T>(0) : y; }

template <class T> bool equal(T x, T y) {
  if constexpr (is_complex<T>) return x.re == y.re && x.im == y.im;
  else return x == y;
}

template <class T> bool less(T x, T y) { return x < y; }

template <class T> bool less_equal(T x, T y) { return x <= y; }

template <class T> T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x; }

template <class T> auto sgn(T x) {
  if constexpr (is_same<T, complex64>) {
    // float64 has the range and the digits to spare for a single product.
    const double norm = complex_math::norm(widen(x));
    return norm > 0 && norm < infinity() ? widen(x) * rsqrt(norm) : complex_math::sgn(widen(x));
  }
  else if constexpr (is_complex<T>) return complex_math::sgn(x);
  else return sign(x);
}

template <class T> auto abs(T x) {
  if constexpr (is_complex<T>) return complex_math::modulus(widen(x));
  else if constexpr (is_float<T>) return fabs(x);
  else return x < 0 ? negative(x) : x;
}

template <class T> auto exp(T x) {
  if constexpr (is_complex<T>) return complex_math::exp(widen(x));
  else if constexpr (is_same<T, float>) return exp32(x);
  else return ::exp(x);
}

template <class T> auto log(T x) {
  if constexpr (is_complex<T>) return complex_math::log(widen(x));
  else return ::log(x);
}

template <class T> auto sqrt(T x) {
  if constexpr (is_complex<T>) return complex_math::sqrt(widen(x));
  else return ::sqrt(x);
}

template <class T> __forceinline__ auto pow(T x, T y) {
  if constexpr (is_complex<T>) {
    return complex_math::pow(widen(x), widen(y));
  } else if constexpr (is_float<T>) {
    return y == 2 ? x * x : y == 1 ? x : real_power<T>(1, x, y, 0);
  } else {
    if (y < 0) return T(x != 1 && int64(x) != -1 ? 0 : y & 1 ? x : 1);
    T power = 1;
    for (; y; y >>= 1, x = multiply(x, x)) power = y & 1 ? multiply(power, x) : power;
    return power;
  }
}

template <class T> __forceinline__ auto pow_term(T c, T x, T y, T n) {
  if constexpr (is_complex<T>) {
    return complex_math::pow_term(widen(c), widen(x), widen(y), n.re);
  } else {
    return c == 0 ? 0 : y == n + 1 ? c * x : real_power(c, x, y, n);
  }
}

template <class T> auto times_log(T t, T x) {
  if constexpr (is_complex<T>) {
    const bool vanishes = is_zero(x) && complex_math::is_finite(widen(t));
    if (vanishes) return complex128{0, 0};
    return widen(t) * log(x);
  } else {
    return x != 0 ? t * log(x) : isfinite(t) ? 0 : -fabs(t);
  }
}

}  // namespace op

// Where the integer kernels of the same names have no answer.
namespace divides_by_zero {

template <class T> bool trunc_divide(T, T y) { return y == 0; }
template <class T> bool floor_divide(T, T y) { return y == 0; }
template <class T> bool pow(T x, T y) { return x == 0 && y < 0; }

}  // namespace divides_by_zero
