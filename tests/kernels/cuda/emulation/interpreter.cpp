// Runs a grid one block at a time. A thread runs until it ends or must wait for others.
//
// Blocks and warps go in another order at each launch, so a result that depends on it shows.
#include <cfenv>

#include "instructions.h"

// `Launch` in interpreter.py.
struct Launch {
  const Instruction* code;
  const Variable* variables;
  const Buffer* buffers;
  const u64* frame;  // with which every thread starts
  u8* constants;
  u64 variable_count, buffer_count, frame_words, shared_bytes;
  u64 entry, first_block, stop_block, threads, order;
  u64 stopped_at;  // the instruction of a fault
};

namespace {

constexpr int ROUNDINGS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
constexpr int MOST_STEPS = 100'000'000;

class Grid {
 public:
  explicit Grid(Launch& launch)
      : launch(launch), threads(launch.threads), frames(launch.threads),
        memory{launch.variables, launch.variable_count, launch.constants,
               {launch.buffers, launch.buffers + launch.buffer_count},
               std::vector<u8>(launch.shared_bytes)} {}

  void run_block(u32 block, bool descending) {
    memory.start_block();
    const int count = threads.size();
    for (int i = 0; i < count; ++i) {
      threads[i] = {.next = launch.entry, .memory = &memory, .index = u32(i), .block = block};
    }
    do {
      for (int first = 0; first < count; first += WARP) {
        run_warp(&threads[descending ? count - WARP - first : first]);
      }
    } while (pass_barrier());
  }

 private:
  Launch& launch;
  std::vector<Thread> threads;
  std::vector<std::vector<u64>> frames;
  size_t frames_in_use = 0;
  Memory memory;

  const Instruction& waits_at(const Thread& thread) { return launch.code[thread.next - 1]; }

  void start(Thread& thread) {
    std::vector<u64>& frame = frames[frames_in_use++];
    frame.assign(launch.frame, launch.frame + launch.frame_words);
    frame[TID] = thread.index, frame[LANEID] = thread.index % WARP, frame[NTID] = launch.threads;
    frame[CTAID] = thread.block, frame[NCTAID] = launch.stop_block;
    thread.frame = frame.data();
  }

  void run(Thread& thread) {
    const bool is_new = !thread.frame;
    if (is_new) start(thread);
    for (int steps = 0; thread.state == RUNNING; ++steps) {
      const Instruction& instruction = launch.code[launch.stopped_at = thread.next++];
      if (thread.get<bool>(instruction.guard) != instruction.guard_is) continue;
      if (steps > MOST_STEPS) throw Fault{"a thread never ends"};
      if (instruction.rounding) std::fesetround(ROUNDINGS[instruction.rounding]);
      instruction.run(thread, instruction);
      if (instruction.rounding) std::fesetround(FE_TONEAREST);
    }
    if (is_new && thread.state == DONE) --frames_in_use;  // the next finds it in the CPU's cache
  }

  // Lets the lanes of this one's mask go on, if they all wait at its instruction.
  bool meet(Thread* warp, const Thread& one) {
    const u32 mask = one.mask;
    for (int lane = 0; lane < WARP; ++lane) {
      const Thread& other = warp[lane];
      const bool came = other.state == WAITS_FOR_WARP && other.next == one.next;
      if (mask >> lane & 1 && !(came && other.mask == mask)) return false;
    }
    for (int lane = 0; lane < WARP; ++lane) {
      if (!(mask >> lane & 1)) continue;
      warp[lane].resume(warp[lane], waits_at(one), warp, WARP);
      warp[lane].state = RUNNING;
    }
    return true;
  }

  void run_warp(Thread* warp) {
    for (;;) {
      for (int lane = 0; lane < WARP; ++lane) run(warp[lane]);
      bool waits = false, moves = false;
      for (int lane = 0; lane < WARP; ++lane) {
        if (warp[lane].state == WAITS_FOR_WARP) waits = true, moves |= meet(warp, warp[lane]);
      }
      if (!waits) return;
      if (!moves) throw Fault{"part of a warp missed a shuffle or a vote"};
    }
  }

  // False once the block has ended.
  bool pass_barrier() {
    const Thread first = threads[0];
    for (const Thread& thread : threads) {
      if (thread.state != first.state || (first.state != DONE && thread.next != first.next)) {
        throw Fault{"part of a block missed a barrier"};
      }
    }
    if (first.state == DONE) return frames_in_use = 0;
    for (Thread& thread : threads) {
      if (thread.resume) thread.resume(thread, waits_at(first), threads.data(), threads.size());
      thread.state = RUNNING, ++thread.block_barriers;
    }
    return true;
  }
};

}  // namespace

// Null for an instruction that it doesn't know.
extern "C" Handler find_handler(const char* name) {
  static const bool defined = (define_instructions(), true);
  const auto found = handlers.find(name);
  return found == handlers.end() ? nullptr : found->second;
}

// Gives null, or what went wrong.
extern "C" const char* run_grid(Launch* launch) {
  try {
    Grid grid(*launch);
    for (u64 n = launch->first_block; n < launch->stop_block; ++n) {
      const u64 block = launch->order & 1 ? launch->stop_block - 1 - (n - launch->first_block) : n;
      grid.run_block(block, (launch->order >> 1 ^ n) & 1);
    }
  } catch (const Fault& fault) {
    return fault.what;
  }
  return nullptr;
}
