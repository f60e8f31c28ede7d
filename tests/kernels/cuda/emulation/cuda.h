// As much of CUDA C++ as our kernels use, for g++. It includes nothing, which keeps g++ quick.

#define __global__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static  // blocks run one at a time
#define __builtin_assume_aligned emulation_check_alignment

struct Coordinate { unsigned x; };

// In fibers.cpp and maths.cpp.
extern "C" {
extern Coordinate threadIdx, blockIdx;
void __syncthreads();
unsigned long long emulation_shuffle(unsigned long long bits, int lane);
void* emulation_check_alignment(const void* address, unsigned long alignment);
float emulation_half_to_float(unsigned short bits);
unsigned short emulation_float_to_half(float value);
float emulation_toward_zero(long double value);
double emulation_maths(const char* name, double x, double y = 0);
}

template <class To, class From> To bits_as(From from) { return __builtin_bit_cast(To, from); }

template <class T> T __shfl_sync(unsigned, T value, int lane) {
  union { T value; unsigned long long bits; } word = {value};
  word.bits = emulation_shuffle(word.bits, lane);
  return word.value;
}

inline void atomicMin(unsigned* at, unsigned value) { *at = value < *at ? value : *at; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline int __double2hiint(double x) { return bits_as<long long>(x) >> 32; }
inline double __hiloint2double(unsigned high, unsigned low) {
  return bits_as<double>((unsigned long long)high << 32 | low);
}
inline float __double2float_rz(double x) { return emulation_toward_zero(x); }
inline float __ll2float_rz(long long x) { return emulation_toward_zero(x); }

// In place of ptx.cuh.
inline float half_to_float(unsigned short bits) { return emulation_half_to_float(bits); }
inline unsigned short float_to_half(float value) { return emulation_float_to_half(value); }

// These are exact, here as on a GPU.
#define FOR_BOTH_WIDTHS(T, f)                                            \
  inline T fabs(T x) { return __builtin_fabs##f(x); }                    \
  inline T floor(T x) { return __builtin_floor##f(x); }                  \
  inline T trunc(T x) { return __builtin_trunc##f(x); }                  \
  inline T sqrt(T x) { return __builtin_sqrt##f(x); }                    \
  inline T fma(T x, T y, T z) { return __builtin_fma##f(x, y, z); }      \
  inline bool isinf(T x) { return __builtin_isinf(x); }                  \
  inline bool isnan(T x) { return __builtin_isnan(x); }                  \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }            \
  inline bool signbit(T x) { return __builtin_signbit(x); }
FOR_BOTH_WIDTHS(float, f)
FOR_BOTH_WIDTHS(double, )
inline float fmaf(float x, float y, float z) { return fma(x, y, z); }
inline double fmax(double x, double y) { return __builtin_fmax(x, y); }
inline double fmin(double x, double y) { return __builtin_fmin(x, y); }
inline double copysign(double x, double y) { return __builtin_copysign(x, y); }
inline double ldexp(double x, int by) { return __builtin_ldexp(x, by); }
inline int ilogb(double x) { return __builtin_ilogb(x); }

// These are not.
inline float __fdividef(float x, float y) { return emulation_maths("__fdividef", x, y); }
inline float log(float x) { return emulation_maths("logf", x); }
inline double exp(double x) { return emulation_maths("exp", x); }
inline double log(double x) { return emulation_maths("log", x); }
inline double log1p(double x) { return emulation_maths("log1p", x); }
inline double rsqrt(double x) { return emulation_maths("rsqrt", x); }
inline double pow(double x, double y) { return emulation_maths("pow", x, y); }
inline double atan2(double y, double x) { return emulation_maths("atan2", y, x); }
inline void sincos(double x, double* sine, double* cosine) {
  *sine = emulation_maths("sin", x);
  *cosine = emulation_maths("cos", x);
}

// How a launch calls a kernel: with a pointer to each argument, as the driver does.
struct Entry {
  void (*kernel)();
  void (*call)(void (*kernel)(), void** arguments);
  const int* sizes;  // of the parameters, and then 0
};

template <class... Parameters> struct Signature {
  static constexpr int sizes[] = {sizeof(Parameters)..., 0};

  Signature(void (*kernel)(), Parameters... arguments) {
    ((void (*)(Parameters...))kernel)(arguments...);
  }

  static void call(void (*kernel)(), void** arguments) {
    Signature{kernel, *(Parameters*)*arguments++...};  // braces evaluate left to right
  }
};

template <class... Parameters> Entry entry_of(void (*kernel)(Parameters...)) {
  return {(void (*)())kernel, Signature<Parameters...>::call, Signature<Parameters...>::sizes};
}
