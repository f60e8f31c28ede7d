// What each instruction does, after NVIDIA's "Parallel Thread Execution ISA".
//
// They go by their names in PTX, less the modifiers that assembler.py puts in an `Instruction`.
// The interpreter sets the CPU's rounding mode around those that name one.
#pragma once
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "memory.h"

using Name = const std::string&;
using std::bit_cast;

inline std::map<std::string, Handler> handlers;

inline void define(Name op, Name type, Handler handler) { handlers[op + "." + type] = handler; }

template <class F, class Result, class... Arguments>
Handler handler_of(Result (F::*)(Arguments...) const) {
  return [](Thread& thread, const Instruction& instruction) {
    [&]<size_t... N>(std::index_sequence<N...>) {
      const s64* slots = instruction.operands;
      thread.set(slots[0], F{}(thread.get<Arguments>(slots[N + 1])...));
    }(std::index_sequence_for<Arguments...>{});
  };
}

// An instruction whose first operand is a function of the others.
template <class F> void function(Name op, Name type, F) {
  define(op, type, handler_of(&F::operator()));
}

// Integers

template <class T> void comparisons(Name type) {
  function("setp.eq", type, [](T a, T b) { return a == b; });
  function("setp.ne", type, [](T a, T b) { return a < b || a > b; });
  function("setp.lt", type, [](T a, T b) { return a < b; });
  function("setp.le", type, [](T a, T b) { return a <= b; });
  function("setp.gt", type, [](T a, T b) { return a > b; });
  function("setp.ge", type, [](T a, T b) { return a >= b; });
}

template <class T> void moves(Name type) {
  function("mov", type, [](T a) { return a; });
  function("selp", type, [](T a, T b, bool first) { return first ? a : b; });
}

template <class T, class Wide> void integers(Name type) {
  static constexpr u32 BITS = 8 * sizeof(T);
  moves<T>(type);
  comparisons<T>(type);
  function("add", type, [](T a, T b) -> T { return a + b; });
  function("sub", type, [](T a, T b) -> T { return a - b; });
  function("neg", type, [](T a) -> T { return -a; });
  function("abs", type, [](T a) -> T { return a < 0 ? -a : a; });
  function("min", type, [](T a, T b) { return std::min(a, b); });
  function("max", type, [](T a, T b) { return std::max(a, b); });
  function("mul.lo", type, [](T a, T b) -> T { return a * b; });
  function("mul.hi", type, [](T a, T b) -> T { return Wide(a) * b >> BITS; });
  function("mad.lo", type, [](T a, T b, T c) -> T { return a * b + c; });
  function("mad.hi", type, [](T a, T b, T c) -> T { return (Wide(a) * b >> BITS) + c; });
  function("div", type, [](T a, T b) -> T { return b ? Wide(a) / b : GARBAGE; });
  function("rem", type, [](T a, T b) -> T { return b ? Wide(a) % b : GARBAGE; });
  function("shr", type, [](T a, u32 by) -> T { return Wide(a) >> std::min(by, BITS); });
  function("bfe", type, [](T a, u8 first, u8 length) -> T {
    const u32 spare = 2 * BITS - std::min<u32>(length, BITS);
    return length ? Wide(a) >> std::min<u32>(first, BITS) << spare >> spare : 0;
  });
  if constexpr (BITS < 64) {
    function("mul.wide", type, [](T a, T b) -> Wide { return Wide(a) * b; });
    function("mad.wide", type, [](T a, T b, Wide c) -> Wide { return Wide(a) * b + c; });
  }
}

template <class T> void logic(Name type) {
  moves<T>(type);
  function("and", type, [](T a, T b) -> T { return a & b; });
  function("or", type, [](T a, T b) -> T { return a | b; });
  function("xor", type, [](T a, T b) -> T { return a ^ b; });
  function("not", type, [](T a) -> T { return a ^ T(-1); });
}

template <class T> void bits(Name type) {
  static constexpr u32 BITS = 8 * sizeof(T);
  logic<T>(type);
  comparisons<T>(type);
  function("shl", type, [](T a, u32 by) -> T { return by < BITS ? a << by : 0; });
  function("shr", type, [](T a, u32 by) -> T { return by < BITS ? a >> by : 0; });
  function("clz", type, [](T a) { return std::countl_zero(a); });
  function("popc", type, [](T a) { return std::popcount(a); });
  function("bfi", type, [](T field, T into, u8 first, u8 length) -> T {
    if (first >= BITS) return into;
    const T mask = (length < BITS ? (T(1) << length) - 1 : T(-1)) << first;
    return (into & ~mask) | (field << first & mask);
  });
  define("pack", type, [](Thread& thread, const Instruction& instruction) {
    const int width = BITS / (instruction.count - 1);
    u64 whole = 0;
    for (int i = instruction.count - 1; i > 0; --i) {
      whole = whole << width | (thread.frame[instruction.operands[i]] & ((1ull << width) - 1));
    }
    thread.set(instruction.operands[0], whole);
  });
  define("unpack", type, [](Thread& thread, const Instruction& instruction) {
    const int parts = instruction.count - 1;
    const T whole = thread.get<T>(instruction.operands[parts]);
    for (int i = 0; i < parts; ++i) thread.set(instruction.operands[i], whole >> i * BITS / parts);
  });
}

inline u64 joined(u32 low, u32 high) { return u64(high) << 32 | low; }

inline void funnels() {
  function("shf.l.wrap", "b32", [](u32 a, u32 b, u32 by) { return joined(a, b) << by % 32 >> 32; });
  function("shf.r.wrap", "b32", [](u32 a, u32 b, u32 by) { return joined(a, b) >> by % 32; });
  function("shf.l.clamp", "b32", [](u32 a, u32 b, u32 by) {
    return joined(a, b) << std::min(by, 32u) >> 32;
  });
  function("shf.r.clamp", "b32", [](u32 a, u32 b, u32 by) {
    return joined(a, b) >> std::min(by, 32u);
  });
  function("prmt", "b32", [](u32 a, u32 b, u32 choices) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i, choices >>= 4) {
      const s8 byte = joined(a, b) >> 8 * (choices & 7);
      result |= u32(u8(choices & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
  });
}

// Floats. Only arithmetic that names its rounding is known. ptxas is free to fuse the rest, and
// an estimate such as `rcp.approx` would not give the CPU's bits.

inline float result(float x) { return x == x ? x : bit_cast<float>(0x7fffffff); }
inline double result(double x) { return x; }

template <class T> T least(T a, T b) {
  return result(a != a || b < a || (a == b && std::signbit(b)) ? b : a);
}

template <class T> void floats(Name type) {
  moves<T>(type);
  comparisons<T>(type);
  function("setp.equ", type, [](T a, T b) { return !(a < b || a > b); });
  function("setp.neu", type, [](T a, T b) { return a != b; });
  function("setp.ltu", type, [](T a, T b) { return !(a >= b); });
  function("setp.leu", type, [](T a, T b) { return !(a > b); });
  function("setp.gtu", type, [](T a, T b) { return !(a <= b); });
  function("setp.geu", type, [](T a, T b) { return !(a < b); });
  function("setp.num", type, [](T a, T b) { return !std::isunordered(a, b); });
  function("setp.nan", type, [](T a, T b) { return std::isunordered(a, b); });
  function("testp.finite", type, [](T a) { return std::isfinite(a); });
  function("testp.infinite", type, [](T a) { return std::isinf(a); });
  function("add.round", type, [](T a, T b) { return result(a + b); });
  function("sub.round", type, [](T a, T b) { return result(a - b); });
  function("mul.round", type, [](T a, T b) { return result(a * b); });
  function("div.round", type, [](T a, T b) { return result(a / b); });
  function("fma.round", type, [](T a, T b, T c) { return result(std::fma(a, b, c)); });
  function("rcp.round", type, [](T a) { return result(1 / a); });
  function("sqrt.round", type, [](T a) { return result(std::sqrt(a)); });
  function("neg", type, [](T a) { return result(-a); });
  function("abs", type, [](T a) { return result(std::fabs(a)); });
  function("copysign", type, [](T sign, T size) { return std::copysign(size, sign); });
  function("min", type, [](T a, T b) { return least(a, b); });
  function("max", type, [](T a, T b) { return result(-least(-a, -b)); });
  function("cvt.whole." + type, type, [](T a) { return result(std::nearbyint(a)); });
}

// Conversions

// A float of 16 bits, with this many after the point.
template <int FRACTION> struct Half {
  static constexpr int INFINITE = 0x7fff >> FRACTION << FRACTION, BIAS = 0x3fff >> FRACTION;
  u16 bits;

  Half() = default;

  explicit Half(long double x) {
    const int exponent = std::clamp(std::ilogb(x), 1 - BIAS, BIAS);
    // Rounding sees the sign, and a step past the largest number lands on infinity.
    const long double most = (2 << FRACTION) - 0.25L;
    const long double steps = std::clamp(std::ldexp(x, FRACTION - exponent), -most, most);
    if (x != x) bits = 0x7fff;
    else if (std::isinf(x)) bits = INFINITE;
    else bits = ((exponent + BIAS - 1) << FRACTION) + std::abs(std::lrint(steps));
    if (x == x && std::signbit(x)) bits |= 0x8000;
  }

  operator double() const {
    const int size = bits & 0x7fff, field = std::max(size >> FRACTION, 1);
    if (size > INFINITE) return NAN;
    const double finite = std::ldexp(size - ((field - 1) << FRACTION), field - BIAS - FRACTION);
    return std::copysign(size == INFINITE ? INFINITY : finite, bits >> 15 ? -1 : 1);
  }
};

template <class To, class From> To converted(From x) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (x != x) return sizeof(From) == 8 || sizeof(To) == 8 ? To(1) << (8 * sizeof(To) - 1) : 0;
    return std::clamp<long double>(std::nearbyint(double(x)), Limits::min(), Limits::max());
  } else if constexpr (std::is_floating_point_v<To>) {
    return result(To(x));
  } else {
    return To(x);
  }
}

template <class To, class From> void conversion(Name to, Name from) {
  const bool widens = !std::is_integral_v<From> && sizeof(To) > sizeof(From);
  const char* op = !std::is_integral_v<To> ? (widens ? "cvt." : "cvt.round.")
                   : std::is_integral_v<From> ? "cvt." : "cvt.whole.";
  function(op + to, from, [](From x) { return converted<To>(x); });
}

#define EACH_NUMBER(X) \
  X(u8, "u8") X(s8, "s8") X(u16, "u16") X(s16, "s16") X(u32, "u32") X(s32, "s32") X(u64, "u64") \
  X(s64, "s64") X(float, "f32") X(double, "f64") X(Half<10>, "f16") X(Half<7>, "bf16")

template <class To> void conversions(Name to) {
#define FROM(From, name) conversion<To, From>(to, name);
  EACH_NUMBER(FROM)
}

// Memory. The address is the first operand of a load or a store, and the second of an atomic.

template <class T>
T* at(Thread& thread, const Instruction& in, int operand, int count, Access how) {
  const u64 address = thread.frame[in.operands[operand]] + in.number;
  return (T*)thread.memory->find(thread, in.space, address, count * sizeof(T), how);
}

template <class T> void accesses(Name type) {
  define("ld", type, [](Thread& thread, const Instruction& in) {
    const T* data = at<T>(thread, in, 0, in.count - 1, READ);
    for (int i = 1; i < in.count; ++i) thread.set(in.operands[i], data[i - 1]);
  });
  define("st", type, [](Thread& thread, const Instruction& in) {
    T* data = at<T>(thread, in, 0, in.count - 1, WRITE);
    for (int i = 1; i < in.count; ++i) data[i - 1] = thread.get<T>(in.operands[i]);
  });
}

template <class T, class F> void atomic(Name op, Name type, F) {
  define("atom." + op, type, [](Thread& thread, const Instruction& in) {
    T& place = *at<T>(thread, in, 1, 1, ATOMIC);
    const T old = place;
    place = F{}(old, thread.get<T>(in.operands[2]));
    thread.set(in.operands[0], old);
  });
}

template <class T> void atomics(Name type) {
  atomic<T>("min", type, [](T a, T b) { return std::min(a, b); });
  atomic<T>("max", type, [](T a, T b) { return std::max(a, b); });
  atomic<T>("add", type, [](T a, T b) { return a + b; });
}

// Threads that meet. Each leaves its offer and waits; `resume` runs once all have come.

inline void meet_warp(Thread& thread, const Instruction& in, u64 offer, Resume then) {
  thread.mask = thread.get<u32>(in.operands[in.count - 1]);
  if (!(thread.mask >> thread.index % WARP & 1)) throw Fault{"a lane is not in its own mask"};
  thread.state = WAITS_FOR_WARP, thread.offer = offer, thread.resume = then;
}

enum Shuffle { UP, DOWN, BUTTERFLY, INDEXED };

// The operands: the result, whether its lane was in range, the offer, a lane, limits, the mask.
template <Shuffle MODE> void shuffle(Thread& thread, const Instruction& in) {
  const auto take = [](Thread& thread, const Instruction& in, const Thread* warp, int) {
    const int lane = thread.index % WARP, b = thread.get<u32>(in.operands[3]) % WARP;
    const u32 limits = thread.get<u32>(in.operands[4]), segment = limits >> 8 & 31;
    const int first = lane & segment, limit = first | (limits & 31 & ~segment);
    const int wanted = MODE == UP ? lane - b : MODE == DOWN ? lane + b
                       : MODE == BUTTERFLY ? lane ^ b : first | (b & ~segment);
    const bool in_range = MODE == UP ? wanted >= limit : wanted <= limit;
    const int source = in_range ? wanted : lane;
    thread.set(in.operands[0], thread.mask >> source & 1 ? warp[source].offer : GARBAGE);
    thread.set(in.operands[1], in_range);
  };
  meet_warp(thread, in, thread.get<u32>(in.operands[2]), take);
}

enum Vote { ANY, ALL, BALLOT };

template <Vote KIND> void vote(Thread& thread, const Instruction& in) {
  const auto count = [](Thread& thread, const Instruction& in, const Thread* warp, int) {
    u32 ballot = 0;
    for (int lane = 0; lane < WARP; ++lane) ballot |= u32(warp[lane].offer & 1) << lane;
    ballot &= thread.mask;
    const bool carried = KIND == ANY ? ballot != 0 : ballot == thread.mask;
    thread.set(in.operands[0], KIND == BALLOT ? ballot : carried);
  };
  meet_warp(thread, in, thread.get<bool>(in.operands[1]), count);
}

template <Vote KIND> void vote_in_block(Thread& thread, const Instruction& in) {
  thread.state = WAITS_FOR_BLOCK, thread.offer = thread.get<bool>(in.operands[2]);
  thread.resume = [](Thread& thread, const Instruction& in, const Thread* block, int count) {
    const int ayes = std::count_if(block, block + count, [](auto& each) { return each.offer; });
    thread.set(in.operands[0], KIND == ANY ? ayes > 0 : ayes == count);
  };
}

inline void meetings() {
  define("shfl.sync.up", "b32", shuffle<UP>);
  define("shfl.sync.down", "b32", shuffle<DOWN>);
  define("shfl.sync.bfly", "b32", shuffle<BUTTERFLY>);
  define("shfl.sync.idx", "b32", shuffle<INDEXED>);
  define("vote.sync.any", "pred", vote<ANY>);
  define("vote.sync.all", "pred", vote<ALL>);
  define("vote.sync.ballot", "b32", vote<BALLOT>);
  define("bar.red.or", "pred", vote_in_block<ANY>);
  define("bar.red.and", "pred", vote_in_block<ALL>);
  define("bar", "sync", [](Thread& thread, const Instruction&) {
    thread.state = WAITS_FOR_BLOCK, thread.resume = nullptr;
  });
  define("bar.warp", "sync", [](Thread& thread, const Instruction& in) {
    meet_warp(thread, in, 0, [](Thread& thread, const Instruction&, const Thread*, int) {
      thread.warp_barriers += thread.mask == ~0u;  // only that of a whole warp is known to order
    });
  });
}

// No function is recursive, so each keeps the place that it returns to in a register.
inline void control() {
  handlers["bra"] = [](Thread& thread, const Instruction& in) { thread.next = in.number; };
  handlers["call"] = [](Thread& thread, const Instruction& in) {
    if (thread.frame[in.operands[0]] != GARBAGE) throw Fault{"a recursive call"};
    thread.frame[in.operands[0]] = std::exchange(thread.next, in.number);
  };
  handlers["ret"] = [](Thread& thread, const Instruction& in) {
    thread.next = std::exchange(thread.frame[in.operands[0]], GARBAGE);
  };
  handlers["pass"] = [](Thread& thread, const Instruction& in) {
    u8* frame = (u8*)thread.frame;
    std::memcpy(frame + in.operands[0], frame + in.operands[1], in.number);
  };
  handlers["exit"] = [](Thread& thread, const Instruction&) { thread.state = DONE; };
  handlers["trap"] = [](Thread&, const Instruction&) { throw Fault{"a trap"}; };
  define("cvta", "u64", [](Thread& thread, const Instruction& in) {
    thread.set(in.operands[0], thread.frame[in.operands[1]] | (in.space == GLOBAL ? 0 : VARIABLE));
  });
  function("cvta.to", "u64", [](u64 address) { return address; });
}

inline void define_instructions() {
  integers<u16, u32>("u16"), integers<u32, u64>("u32"), integers<u64, unsigned __int128>("u64");
  integers<s16, s32>("s16"), integers<s32, s64>("s32"), integers<s64, __int128>("s64");
  logic<bool>("pred"), bits<u16>("b16"), bits<u32>("b32"), bits<u64>("b64"), funnels();
  floats<float>("f32"), floats<double>("f64");
#define TO(To, name) conversions<To>(name), accesses<To>(name);
  EACH_NUMBER(TO)
  accesses<u8>("b8"), accesses<u16>("b16"), accesses<u32>("b32"), accesses<u64>("b64");
  atomics<u32>("u32"), atomics<s32>("s32"), atomics<u64>("u64");
  meetings();
  control();
}
