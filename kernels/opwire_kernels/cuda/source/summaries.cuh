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

// A product of integers.
struct Wrapping {
  uint64 product;

  template <class T> static Wrapping of(T x) { return {uint64(x)}; }
  static Wrapping none() { return {1}; }
  Wrapping then(Wrapping later) const { return {product * later.product}; }
  Wrapping tidy() const { return *this; }
  Wrapping from(int lane) const { return {shuffle(product, lane)}; }
  uint64 value() const { return product; }
};

inline double power_of_two(int exponent) { return __hiloint2double((exponent + 1023) << 20, 0); }
inline int exponent_field(double x) { return __double2hiint(x) >> 20 & 0x7ff; }
inline int exponent_field(complex128 z) { return max(exponent_field(z.re), exponent_field(z.im)); }

// `mantissa * 2 ** exponent`. A stretch from the middle of a line may have a product far out of
// range though every prefix fits. This never overflows, so a zero cancels it; inf and NaN stay.
template <class Wide> struct Scaled {
  Wide mantissa;
  int64 exponent;

  template <class T> static Scaled of(T x) { return Scaled{convert<Wide>(x), 0}.tidy(); }
  static Scaled none() { return {convert<Wide>(1.0), 0}; }
  Scaled then(Scaled later) const { return *this * later; }
  Scaled from(int lane) const { return {shuffle(mantissa, lane), shuffle(exponent, lane)}; }

  bool is_finite() const { return exponent_field(mantissa) < 0x7ff; }

  Scaled tidy() const {
    const int shift = min(max(exponent_field(mantissa) - 1023, -1022), 1022);
    return {mantissa * power_of_two(-shift), exponent + shift};
  }

  Wide value() const {
    const int shift = min(max(exponent, -2044ll), 2044ll), half = shift >> 1;
    return mantissa * power_of_two(half) * power_of_two(shift - half);
  }

  Scaled operator*(Scaled other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }

  Scaled operator+(Scaled other) const {
    // The exponent of a zero means nothing.
    const bool leads = is_zero(other.mantissa) || (!is_zero(mantissa) && exponent > other.exponent);
    const Scaled large = leads ? *this : other, small = leads ? other : *this;
    const int gap = min(uint64(large.exponent - small.exponent), 1022ull);
    return {large.mantissa + small.mantissa * power_of_two(-gap), large.exponent};
  }
};

// The map `s -> factor * s + term`. A line starts from s = 0, so a prefix is known by `at_zero`.
//
// An infinite factor can't be multiplied out: inf * (2 - 1) is inf, but inf * 2 - inf * 1 is NaN.
// From the first one on, the map is `s -> infinite * (factor * s + term) + excess`, in which only
// signs still matter. Until then, `infinite` and `excess` are 0.
template <class Wide> struct Affine {
  Scaled<Wide> factor, term;
  float infinite, excess;

  static Affine none() { return {Scaled<Wide>::none()}; }
  static Affine adding(double x) { return {Scaled<Wide>::none(), Scaled<Wide>::of(x)}; }
  static Affine multiplying(double x) {
    if (isinf(x)) return {Scaled<Wide>::none(), {}, float(x)};
    return {Scaled<Wide>::of(x)};
  }

  Scaled<Wide> outer_times(Scaled<Wide> x) const {
    return {infinite == 0 ? x.mantissa : x.mantissa * infinite, x.exponent};
  }
  Scaled<Wide> slope() const { return outer_times(factor); }
  Scaled<Wide> at_zero() const {
    return {outer_times(term).mantissa + convert<Wide>(excess), term.exponent};
  }

  Affine tidy() const { return {factor.tidy(), term.tidy(), infinite, excess}; }

  Affine from(int lane) const {
    return {factor.from(lane), term.from(lane), shuffle(infinite, lane), shuffle(excess, lane)};
  }

  Affine then(Affine later) const {
    if constexpr (!is_complex<Wide>) {
      if (infinite != 0) {
        const double slope = later.slope().mantissa;
        double added = excess == 0 ? later.excess : later.excess + excess * slope;
        if (!later.term.is_finite()) added += later.outer_times(later.term).mantissa;
        return {factor, term, float(infinite * slope), float(added)};
      }
    }
    // `later.term` is already what comes of a zero, even if `later.factor` is not finite.
    const Scaled<Wide> carried = is_zero(term.mantissa) ? term : later.factor * term;
    return {factor * later.factor, carried + later.term, later.infinite, later.excess};
  }
};
