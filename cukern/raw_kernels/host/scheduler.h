// What a kernel compiled for the cpu device asks of scheduler.cpp.
#pragma once

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace host {

extern char* dynamic_shared;
extern unsigned long long blocks_started;

void sync_block();

// Each lane in `mask` posts a word, waits for the others, and gets all the warp's words.
const unsigned long long* exchange(unsigned mask, unsigned long long word);

// Lets other threads run until ready(context) holds.
void wait_until(bool (*ready)(const void*), const void* context);

// An asynchronous copy poisons its target at once and lands only when its barrier is waited on.
void copy_later(void* to, const void* from, int bytes, const void* barrier);
void land_copies(const void* barrier);

}  // namespace host
