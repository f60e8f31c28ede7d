// CUDA's maths library at its worst, and the conversions that a CPU may lack.
//
// Every result that is not exact is moved as far from the rounded one as the accuracy tables of the
// CUDA C++ Programming Guide allow. So kernels that keep their bounds do not owe that to glibc.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace {

template <class T> T spoil(long double exact, int ulps) {
  T result = exact;
  if (result == exact || !std::isnormal(result)) return result;
  uint64_t bits = 0;
  std::memcpy(&bits, &result, sizeof result);
  const T toward = bits * 0x9e3779b97f4a7c15 >> 63 ? std::numeric_limits<T>::max() : 0;
  for (int i = 0; i < ulps; ++i) result = std::nextafter(result, std::copysign(toward, result));
  return result;
}

}  // namespace

extern "C" {

double emulation_maths(const char* name, double first, double second) {
  const long double x = first, y = second;
  const auto is = [&](const char* other) { return !std::strcmp(name, other); };
  if (is("__fdividef")) return spoil<float>(x / y, 2);
  if (is("logf")) return spoil<float>(std::log(x), 1);
  if (is("exp")) return spoil<double>(std::exp(x), 1);
  if (is("log")) return spoil<double>(std::log(x), 1);
  if (is("log1p")) return spoil<double>(std::log1p(x), 1);
  if (is("rsqrt")) return spoil<double>(1 / std::sqrt(x), 1);
  if (is("pow")) return spoil<double>(std::pow(x, y), 2);
  if (is("atan2")) return spoil<double>(std::atan2(x, y), 2);
  return spoil<double>(is("sin") ? std::sin(x) : std::cos(x), 2);
}

float emulation_toward_zero(long double value) {
  const float nearest = value;
  return std::fabs(nearest) > std::fabs(value) ? std::nextafter(nearest, 0.0f) : nearest;
}

float emulation_half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

unsigned short emulation_float_to_half(float value) {
  if (std::isnan(value)) return 0x7fff;
  const int sign = std::signbit(value) << 15;
  const float size = std::fabs(value);
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
  return sign | (((exponent + 14) << 10) + int(std::rint(std::ldexp(size, 10 - exponent))));
}

}  // extern "C"
