// A fiber: a stack and the registers to resume it with.
//
// x86-64 gets a hand-written switch, because ucontext makes a system call each time and is about
// a hundred times slower. Other processors use ucontext.
#pragma once
#include <stddef.h>
#include <sys/mman.h>

#if !defined(__x86_64__) && !defined(CUKERN_UCONTEXT)
#define CUKERN_UCONTEXT
#endif
#ifdef CUKERN_UCONTEXT
#include <ucontext.h>
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

class Fiber {
 public:
  // Makes the next switch to this fiber call `entry`, which starts with entered() and never
  // returns. `index` staggers the stacks over the cache's sets. False if memory ran out.
  bool restart(void (*entry)(), int index) {
    if (!stack_) {
      void* memory = mmap(0, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (memory == MAP_FAILED) return false;
      mprotect(memory, kGuardBytes, PROT_NONE);
      stack_ = (char*)memory + kGuardBytes, size_ = kStackBytes - index % 64 * 64;
    }
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region((char*)stack_ + size_ - kAbandonedBytes, kAbandonedBytes);
#endif
#ifdef CUKERN_UCONTEXT
    getcontext(&context_);
    context_.uc_stack.ss_sp = (void*)stack_, context_.uc_stack.ss_size = size_;
    makecontext(&context_, entry, 0);
#else
    void** top = (void**)((char*)stack_ + size_);
    top[-1] = nullptr, top[-2] = (void*)entry, saved_ = top - 8;
#endif
    return true;
  }

  void switch_to(Fiber& next) {
#ifdef __SANITIZE_ADDRESS__
    left_ = this;
    __sanitizer_start_switch_fiber(nullptr, next.stack_, next.size_);
#endif
#ifdef CUKERN_UCONTEXT
    swapcontext(&context_, &next.context_);
#else
    swap_stacks(&saved_, next.saved_);
#endif
    entered();
  }

  static void entered() {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, &left_->stack_, &left_->size_);
#endif
  }

 private:
  static constexpr size_t kStackBytes = 128 << 10, kGuardBytes = 64 << 10,
                          kAbandonedBytes = 8 << 10;
  static inline Fiber* left_;
  const void* stack_ = nullptr;
  size_t size_ = 0;

#ifdef CUKERN_UCONTEXT
  ucontext_t context_;
#else
  void* saved_;

  __attribute__((naked, noipa)) static void swap_stacks(void**, void*) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
  }
#endif
};
