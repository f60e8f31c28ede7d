// The tables that assembler.py makes, and the state of one thread that runs them.
#pragma once
#include <cstdint>
#include <cstring>
#include <type_traits>

using u8 = uint8_t; using u16 = uint16_t; using u32 = uint32_t; using u64 = uint64_t;
using s8 = int8_t; using s16 = int16_t; using s32 = int32_t; using s64 = int64_t;

constexpr int WARP = 32;
constexpr u64 GARBAGE = 0x7b7b7b7b7b7b7b7b;

// What a GPU would report, hang on, or silently get wrong.
struct Fault { const char* what; };

struct Thread;
struct Memory;
struct Instruction;
using Handler = void (*)(Thread&, const Instruction&);
using Resume = void (*)(Thread&, const Instruction&, const Thread* group, int count);

enum Space : s64 { GENERIC, GLOBAL, CONST, SHARED, LOCAL, PARAM };

struct Instruction {
  Handler run;
  s64 guard, guard_is;  // it runs if this register has this value
  s64 rounding;         // 0 to 3: to nearest, toward zero, down, up
  Space space;
  s64 number;           // what is added to an address, or where to jump
  s64 count;            // of operands
  s64 operands[9];      // registers; constants have one each
};

struct Variable { Space space; u64 size, offset; };

enum State { RUNNING, WAITS_FOR_WARP, WAITS_FOR_BLOCK, DONE };
enum Special { TID, CTAID, NTID, NCTAID, LANEID };  // the first registers

struct Thread {
  u64* frame;  // its registers, and then its local variables and parameters
  u64 next;    // instruction
  State state;
  Memory* memory;
  u32 index, block;
  u32 block_barriers, warp_barriers;  // how many it has passed

  // What it waits with, and what it does when all the others have come.
  u32 mask;
  u64 offer;
  Resume resume;

  template <class T> T get(s64 slot) const {
    if constexpr (std::is_same_v<T, bool>) return frame[slot] & 1;
    T value;
    std::memcpy(&value, frame + slot, sizeof value);
    return value;
  }

  // An integer is extended by its own type, since the register may be wider.
  template <class T> void set(s64 slot, T value) {
    if constexpr (std::is_integral_v<T>) frame[slot] = value;
    else std::memcpy(frame + slot, &value, sizeof value);
  }
};
