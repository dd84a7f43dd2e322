// Runs a kernel on the cpu device: blocks one after another, and a block's threads as fibers that
// take turns wherever they would wait for each other. The caller allows one launch at a time.
#include "host/scheduler.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include <map>
#include <vector>

#include "host/fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace host {

char* dynamic_shared;
unsigned long long blocks_started;

namespace {

constexpr int kMaxThreads = 1024;
enum Status { kDone, kDeadlock, kOutOfMemory, kMisalignedCopy, kAbandonedCopy };

struct Thread {
  Fiber fiber;
  Thread* next;
  unsigned index;
};

struct Queue {
  Thread *head = nullptr, *tail = nullptr;

  void push(Thread* thread) {
    thread->next = nullptr;
    (head ? tail->next : head) = thread;
    tail = thread;
  }

  // Moves all of `other` to the front, so that a warp runs ahead as far as it can.
  void prepend(Queue& other) {
    if (!other.head) return;
    other.tail->next = head;
    if (!head) tail = other.tail;
    head = other.head, other.head = nullptr;
  }
};

// A barrier: the threads that have arrived wait here for the rest.
struct Meeting {
  int arrived = 0;
  Queue waiting;
};

// The lanes of one mask. Their exchanges alternate between two buffers, so each needs only one
// meeting.
struct LaneGroup {
  unsigned mask;
  int turn;
  Meeting meeting;
  unsigned long long words[2][32];
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

Thread threads[kMaxThreads], launcher, *current;
Queue ready;
Meeting block;
std::vector<LaneGroup*> lane_groups[kMaxThreads];  // By their first thread.
std::map<const void*, std::vector<Copy>> copies;   // By the barrier that they count towards.
int running, turns_without_progress;
Status status;
void (*kernel)(void**);
void** arguments;

void resume(Thread* next) {
  Thread* previous = current;
  current = next, threadIdx.x = next->index;
  if (next != previous) previous->fiber.switch_to(next->fiber);
}

void suspend() {
  Thread* next = ready.head;
  if (next) ready.head = next->next;
  resume(next ? next : &launcher);
}

void fail(Status reason) { status = reason, resume(&launcher); }

void adjourn(Meeting& meeting) { meeting.arrived = 0, ready.prepend(meeting.waiting); }

// Waits for `expected` threads. Returns true in the last to arrive, which continues first.
bool meet(Meeting& meeting, int expected) {
  turns_without_progress = 0;
  if (++meeting.arrived == expected) return adjourn(meeting), true;
  meeting.waiting.push(current);
  return suspend(), false;
}

void run_thread() {
  Fiber::entered();
  kernel(arguments);
  turns_without_progress = 0;
  if (--running == block.arrived) adjourn(block);  // A thread that has left counts as arrived.
  suspend();
}

LaneGroup& lane_group(unsigned mask) {
  auto& groups = lane_groups[current->index / 32 * 32 + __builtin_ctz(mask)];
  for (LaneGroup* group : groups)
    if (group->mask == mask) return *group;
  return *groups.emplace_back(new LaneGroup{mask});
}

Status run_block(bool reverse) {
  ++blocks_started, running = blockDim.x, status = kDone;
  block = {}, ready = {}, current = &launcher, copies.clear();
  for (unsigned i = 0; i < blockDim.x; ++i) {
    for (LaneGroup* group : lane_groups[i]) group->meeting = {};
    const unsigned index = reverse ? blockDim.x - 1 - i : i;
    if (!threads[index].fiber.restart(run_thread, index)) return kOutOfMemory;
    threads[index].index = index;
    ready.push(&threads[index]);
  }
  suspend();
  return status ? status : running ? kDeadlock : copies.empty() ? kDone : kAbandonedCopy;
}

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  unsigned long long mode;
  asm volatile("mrs %0, fpcr; orr %0, %0, #0x1000000; msr fpcr, %0" : "=r"(mode));
#endif
}

}  // namespace

void sync_block() { meet(block, running); }

const unsigned long long* exchange(unsigned mask, unsigned long long word) {
  LaneGroup& group = lane_group(mask);
  unsigned long long* words = group.words[group.turn];
  words[current->index % 32] = word;
  if (meet(group.meeting, __builtin_popcount(mask))) group.turn ^= 1;
  return words;
}

void wait_until(bool (*is_ready)(const void*), const void* context) {
  while (!is_ready(context)) {
    if (++turns_without_progress > 2 * kMaxThreads) fail(kDeadlock);
    ready.push(current);
    suspend();
  }
  turns_without_progress = 0;
}

void copy_later(void* to, const void* from, int bytes, const void* barrier) {
  if (((size_t)to | (size_t)from | bytes) % (bytes == 4 ? 4 : 16)) fail(kMisalignedCopy);
  memset(to, 0xff, bytes);
  copies[barrier].push_back({to, from, bytes});
}

void land_copies(const void* barrier) {
  if (const auto landing = copies.extract(barrier))
    for (const Copy& copy : landing.mapped()) memcpy(copy.to, copy.from, copy.bytes);
}

// Device memory starts poisoned: 0xff reads as NaN or -1.
extern "C" void* cukern_allocate(size_t bytes) {
  void* memory;
  return posix_memalign(&memory, 256, bytes ? bytes : 1) ? nullptr : memset(memory, 0xff, bytes);
}

extern "C" void cukern_release(void* memory) { free(memory); }

extern "C" int cukern_launch(void (*entry)(void**), void** table, unsigned blocks,
                             unsigned block_threads, unsigned shared_bytes, bool reverse,
                             bool flush) {
  kernel = entry, arguments = table;
  gridDim = {blocks, 1, 1}, blockDim = {block_threads, 1, 1};
  dynamic_shared = (char*)cukern_allocate(shared_bytes);
  if (!dynamic_shared) return kOutOfMemory;
  fenv_t callers_mode;
  fegetenv(&callers_mode);
  if (flush) flush_subnormals();
  Status result = kDone;
  for (unsigned i = 0; i < blocks && result == kDone; ++i) {
    blockIdx.x = reverse ? blocks - 1 - i : i;
    memset(dynamic_shared, 0xff, shared_bytes);
    result = run_block(reverse);
  }
  fesetenv(&callers_mode);
  cukern_release(dynamic_shared);
  return result;
}

}  // namespace host
