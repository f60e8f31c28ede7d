// Runs a grid one block at a time, with each thread as a fiber.
//
// A warp runs as far as it can before the next one starts, and both warps and blocks go in another
// order at each launch. So a missing barrier, or a block that counts on another, shows.
#include <setjmp.h>
#include <stdint.h>
#include <ucontext.h>

struct Coordinate { unsigned x; };
struct Entry {
  void (*kernel)();
  void (*call)(void (*kernel)(), void** arguments);
};

extern "C" {
Coordinate threadIdx, blockIdx;
}

namespace {

constexpr int MOST_THREADS = 256, WARP = 32, STACK_BYTES = 128 << 10;
enum State { READY, SHUFFLING, AT_BARRIER, DONE };

struct Fiber {
  jmp_buf place;
  State state;
  uint64_t bits;
  int source_lane;
  bool started;
  alignas(16) char stack[STACK_BYTES];
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
const Entry* entry;
void** arguments;
const char* error;

// `swapcontext` would make a system call each time.
void yield(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void run_kernels() {
  for (;;) {
    entry->call(entry->kernel, arguments);
    yield(DONE);
  }
}

void resume(int thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (_setjmp(scheduler)) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_kernels, 0);
  setcontext(&context);
}

bool agree(int first, int count) {
  for (int i = 1; i < count; ++i) {
    if (fibers[first + i].state != fibers[first].state) return false;
  }
  return true;
}

void run_warp(int first) {
  for (;;) {
    for (int lane = 0; lane < WARP; ++lane) resume(first + lane);
    if (!agree(first, WARP)) error = "part of a warp missed a shuffle or a barrier";
    if (error || fibers[first].state != SHUFFLING) return;
    uint64_t offered[WARP];
    for (int lane = 0; lane < WARP; ++lane) offered[lane] = fibers[first + lane].bits;
    for (int lane = 0; lane < WARP; ++lane) {
      fibers[first + lane].bits = offered[fibers[first + lane].source_lane & (WARP - 1)];
    }
  }
}

void run_block(int threads, bool descending) {
  do {
    for (int first = 0; first < threads && !error; first += WARP) {
      run_warp(descending ? threads - WARP - first : first);
    }
    if (!error && !agree(0, threads)) error = "part of a block missed a barrier";
  } while (!error && fibers[0].state != DONE);
}

}  // namespace

extern "C" {

void __syncthreads() { yield(AT_BARRIER); }

uint64_t emulation_shuffle(uint64_t bits, int lane) {
  fibers[threadIdx.x].bits = bits;
  fibers[threadIdx.x].source_lane = lane;
  yield(SHUFFLING);
  return fibers[threadIdx.x].bits;
}

void* emulation_check_alignment(void* address, unsigned long alignment) {
  if (alignment > 16 || uintptr_t(address) % alignment) error = "misaligned address";
  return address;
}

// Runs the blocks from `first` up to `stop`. Gives null, or what went wrong.
const char* emulation_launch(
    const Entry* kernel, void** values, unsigned first, unsigned stop, int threads, int order) {
  entry = kernel, arguments = values, error = nullptr;
  if (threads > MOST_THREADS || threads % WARP) return "invalid block size";
  for (unsigned block = first; block < stop && !error; ++block) {
    blockIdx.x = order & 1 ? stop - 1 - (block - first) : block;
    run_block(threads, (order >> 1 ^ block) & 1);
  }
  if (error) {
    for (Fiber& fiber : fibers) fiber.started = false;
  }
  return error;
}

}  // extern "C"
