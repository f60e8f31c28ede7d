// A launch's memory. Every access is checked for its bounds, its alignment and races.
#pragma once
#include <unordered_map>
#include <vector>

#include "thread.h"

// Variable n is at `VARIABLE | n << VARIABLE_BITS`, so one that is overrun never reaches another.
constexpr u64 VARIABLE = 1ull << 62;
constexpr int VARIABLE_BITS = 20;

struct Buffer { u64 start, size; };
enum Access { READ, WRITE, ATOMIC };

// Who touched a byte of shared memory, and after how many barriers.
struct Touch {
  static constexpr int NOBODY = -1, MANY = -2;
  int thread = NOBODY, warp = NOBODY;
  u32 block_barriers = 0, warp_barriers = 0;

  bool races_with(const Thread& other) const {
    if (thread == NOBODY || thread == int(other.index)) return false;
    if (block_barriers != other.block_barriers) return false;
    return warp != int(other.index / WARP) || warp_barriers == other.warp_barriers;
  }

  void add(const Thread& other) {
    const bool joins = races_with(other);
    const int own_warp = other.index / WARP;
    *this = {joins ? MANY : int(other.index), joins && warp != own_warp ? MANY : own_warp,
             other.block_barriers, other.warp_barriers};
  }
};

struct Memory {
  const Variable* variables;
  u64 variable_count;
  u8* constants;
  std::vector<Buffer> buffers;
  std::vector<u8> shared;
  std::vector<Touch> writers, readers;  // of each byte of `shared`
  std::unordered_map<u64, std::vector<u32>> global_writers;  // by page; a thread's number plus 1

  void start_block() {
    writers.assign(shared.size(), {});
    readers.assign(shared.size(), {});
  }

  u8* find(Thread& thread, Space space, u64 address, u64 size, Access access) {
    if (address % size) throw Fault{"misaligned address"};
    if (space <= GLOBAL && address >> 62 != 1) return in_buffer(thread, address, size, access);

    address = space == SHARED ? u32(address) : address & ~VARIABLE;
    const u64 index = address >> VARIABLE_BITS, offset = address % (1 << VARIABLE_BITS);
    if (index >= variable_count || offset + size > variables[index].size) {
      throw Fault{"an access outside its variable"};
    }
    const Variable& variable = variables[index];
    if (space != GENERIC && space != variable.space) throw Fault{"an address of another space"};
    const u64 at = variable.offset + offset;
    if (variable.space == SHARED) return in_shared(thread, at, size, access);
    if (variable.space >= LOCAL) return (u8*)thread.frame + at;
    if (access != READ) throw Fault{"a write to a table"};
    return constants + at;
  }

 private:
  u8* in_shared(const Thread& thread, u64 at, u64 size, Access access) {
    for (u64 byte = at; byte < at + size; ++byte) {
      const bool overtakes = access == WRITE && readers[byte].races_with(thread);
      if (overtakes || writers[byte].races_with(thread)) throw Fault{"a race in shared memory"};
      if (access != WRITE && writers[byte].thread == Touch::NOBODY) {
        throw Fault{"a read of shared memory that nothing wrote"};
      }
      (access == WRITE ? writers : readers)[byte].add(thread);
    }
    return &shared[at];
  }

  // What one thread has written, other than atomically, no other may touch in the same launch.
  u8* in_buffer(const Thread& thread, u64 address, u64 size, Access access) {
    bool inside = false;
    for (const auto [start, bytes] : buffers) {
      inside |= address >= start && size <= bytes && address - start <= bytes - size;
    }
    if (!inside) throw Fault{"an access outside the kernel's buffers"};

    constexpr u64 PAGE = 1024;
    const u32 own = thread.block * thread.frame[NTID] + thread.index + 1;
    if (access == WRITE) global_writers[address / PAGE].resize(PAGE);
    if (const auto page = global_writers.find(address / PAGE); page != global_writers.end()) {
      for (u64 byte = address % PAGE; byte < address % PAGE + size; ++byte) {
        u32& writer = page->second[byte];
        if (writer && writer != own) throw Fault{"a race in global memory"};
        if (access == WRITE) writer = own;
      }
    }
    return (u8*)address;
  }
};
