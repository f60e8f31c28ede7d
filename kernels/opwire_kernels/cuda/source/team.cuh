// The threads that work together on one chunk of one line. tiling.py draws the layouts.
//
// Every thread of a block must make the same calls, even one with no elements: they hold barriers.
#pragma once
#include "indexing.cuh"
#include "summaries.cuh"

struct Tiling {
  Index teams, length;
  Divisor inner, chunks;
  Index tiles;  // in a chunk
  Index log_across, log_along;
  Index reverse;
};

enum class Direction { forward = 1, backward = -1 };

// A tile is `ITEMS` elements for each thread of a team. Positions count along the sweep.
template <int ITEMS> struct Team {
  Index id;     // in [outer, chunks, inner], which is also how the chunks' summaries are laid out
  bool exists;  // the last block may have threads to spare
  int across;   // teams side by side, whose threads alternate
  int along;    // threads in a team
  int rank;
  Index origin, step;  // of the line, in memory
  Index position;      // of the current tile
  Index length;

  explicit Team(const Tiling& tiling) {
    const int log_across = tiling.log_across, log_along = tiling.log_along;
    across = 1 << log_across;
    along = 1 << log_along;
    rank = threadIdx.x >> log_across & (along - 1);
    const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x;
    id = (thread >> (log_across + log_along) << log_across) + (threadIdx.x & (across - 1));
    exists = id < tiling.teams;
    length = exists ? tiling.length : 0;

    Index outer = id;
    const Index inner = tiling.inner.value, column = tiling.inner.take(outer);
    position = tiling.chunks.take(outer) * tiling.tiles * along * ITEMS;
    origin = (outer * length + (tiling.reverse ? length - 1 : 0)) * inner + column;
    step = tiling.reverse ? -inner : inner;
  }

  Team next_tile() const {
    Team next = *this;
    next.position += along * ITEMS;
    return next;
  }

  // Adjacent threads must touch adjacent memory. Where other teams do not see to that, a team
  // moves its tile interleaved, and sorts it out in shared memory.
  template <class T> bool interleaves() const {
    return sizeof(T) <= 16 && along > 1 && across * sizeof(T) < 64;
  }

  // Calls `visit(item, is in the line, index in memory)` for this thread's share of the moving.
  template <class T, class Visit> void for_each_item(Visit visit) const {
    const int start = interleaves<T>() ? rank : rank * ITEMS, pitch = interleaves<T>() ? along : 1;
    const int count = min(max(length - position - start, 0ll), Index(THREADS * ITEMS));
    const Index at = origin + (position + start) * step, stride = pitch * step;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) visit(i, i * pitch < count, at + i * stride);
  }

  // This thread's share of the tile, in no useful order.
  template <class T> Array<T, ITEMS> fetch(const T* data, T padding) const {
    Array<T, ITEMS> items;
    for_each_item<T>([&](int i, bool inside, Index at) {
      items[i] = padding;
      if (inside) items[i] = data[at];
    });
    return items;
  }

  // Gives `carry` and then the `own` of every earlier thread, and takes `carry` past the tile.
  template <class Summary>
  Summary scan(Summary own, Summary& carry, Direction direction = Direction::forward) const {
    const int sign = int(direction), threads = across * along, width = min(threads, WARP);
    const int lane = threadIdx.x % WARP, place = (sign > 0 ? lane : ~lane) & (width - 1);
    own = own.tidy();
    for (int distance = across; distance < width; distance *= 2) {
      const Summary earlier = own.from((lane - sign * distance) & (WARP - 1));
      if (place >= distance) own = earlier.then(own);
    }
    Summary in_warp = own.from((lane - sign * across) & (WARP - 1));
    if (place < across) in_warp = Summary::none();

    Summary before_warp = carry;
    if (threads <= WARP) {
      carry = carry.then(own.from(lane + sign * ((width - 1 - place) & -across)));
    } else {
      __shared__ Summary totals[THREADS / WARP][WARP];
      const int warp = threadIdx.x / WARP, warps = threads / WARP, column = lane & (across - 1);
      if (place >= WARP - across) totals[warp][column] = own;
      __syncthreads();  // the totals are written
      int other = sign > 0 ? warp & -warps : warp | (warps - 1);
      const int end = other + sign * warps;
#pragma unroll 1
      for (; other != warp; other += sign) carry = carry.then(totals[other][column]);
      before_warp = carry;
#pragma unroll 1
      for (; other != end; other += sign) carry = carry.then(totals[other][column]);
      __syncthreads();  // the totals are read
    }
    carry = carry.tidy();
    return before_warp.then(in_warp);
  }

  template <class Summary>
  Summary total(Summary own, Direction direction = Direction::forward) const {
    Summary all = Summary::none();
    scan(own, all, direction);
    return all;
  }

  // The summary of a whole chunk, for a kind whose order does not matter.
  template <class Summary, class T> Summary reduce(const T* data, T padding, Index tiles) const {
    Summary own = Summary::none();
    for (Team tile = *this; tiles > 0; --tiles, tile = tile.next_tile()) {
      const Array<T, ITEMS> items = tile.fetch(data, padding);
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) own = own.then(Summary::of(items[i]));
      own = own.tidy();
    }
    return total(own);
  }

  template <class T> void publish(T* results, T result) const {
    if (exists && rank == 0) results[id] = result;
  }
};
