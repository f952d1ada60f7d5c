// Runs a kernel on one CPU thread, with a fiber for each of a block's threads.
//
// A warp runs as far as it can before the next one starts, so that a missing barrier shows. It
// may show in only one order, so `launch` can also take blocks, warps and lanes backward.
#include <setjmp.h>
#include <ucontext.h>

#include <map>

#include "cuda.h"

namespace {

constexpr int MOST_THREADS = 1024, WARP = 32;
enum Status { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
  jmp_buf place;  // Unlike swapcontext, a jump makes no system call.
  Status status;
  double sent, received;
  int partner;
  void* barrier;
  char stack[1 << 16];
};

Fiber fibers[MOST_THREADS];
int fibers_made;
jmp_buf scheduler;
void (*kernel)(void*, void*);
void *first_argument, *second_argument;
const char* failure;
std::map<const char*, const char*> allocations;  // the end of each, by its start

void pause(Status status) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.status = status;
  if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    pause(DONE);
    kernel(first_argument, second_argument);
  }
}

void make_fiber(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibers[thread].stack, .ss_size = sizeof fibers[thread].stack};
  makecontext(&context, serve, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

// Until every lane is at a barrier or done.
void run_warp(int warp, bool backward) {
  Fiber* lanes = fibers + warp * WARP;
  while (!failure) {
    int shuffling = 0;
    for (int turn = 0; turn < WARP && !failure; ++turn) {
      const int lane = backward ? WARP - 1 - turn : turn;
      resume(warp * WARP + lane);
      shuffling += lanes[lane].status == AT_SHUFFLE;
    }
    if (!shuffling || failure) return;
    if (shuffling < WARP) failure = "only some lanes of a warp reached a shuffle";
    for (int lane = 0; lane < WARP; ++lane)
      lanes[lane].received = lanes[lane ^ lanes[lane].partner].sent;
  }
}

void run_block(int threads, bool backward) {
  const int warps = threads / WARP;
  do {
    for (int turn = 0; turn < warps; ++turn) run_warp(backward ? warps - 1 - turn : turn, backward);
    for (Fiber* fiber = fibers; fiber < fibers + threads && !failure; ++fiber)
      if (fiber->status != fibers->status || fiber->barrier != fibers->barrier)
        failure = "only some threads of a block reached a barrier";
  } while (fibers->status != DONE && !failure);
}

}  // namespace

extern "C" {

Index threadIdx, blockIdx;

void __syncthreads() {
  fibers[threadIdx.x].barrier = __builtin_return_address(0);
  pause(AT_BARRIER);
  fibers[threadIdx.x].barrier = nullptr;
}

double shuffle_xor(double value, int lanes) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.sent = value, fiber.partner = lanes;
  pause(AT_SHUFFLE);
  return fiber.received;
}

void fail(const char* why) {
  failure = why;
  _longjmp(scheduler, 1);
}

void allocated(const char* start, long long bytes) { allocations[start] = start + bytes; }
void freed(const char* start) { allocations.erase(start); }

// Whether some live allocation holds all these bytes.
bool holds(const char* start, long long bytes) {
  auto after = allocations.upper_bound(start);
  return after != allocations.begin() && start + bytes <= (--after)->second;
}

void* __cvta_global_to_generic(unsigned long address) {
  if (!holds((const char*)address, 0)) fail("an address outside device memory");
  return (void*)address;
}

// Gives the reason if the kernel did what a GPU does not allow.
const char* launch(void (*function)(void*, void*), int blocks, int threads, void* first,
                   void* second, bool backward) {
  kernel = function, first_argument = first, second_argument = second, failure = nullptr;
  for (; fibers_made < threads; ++fibers_made) {
    fibers[fibers_made].barrier = nullptr;
    make_fiber(fibers_made);
  }
  for (int turn = 0; turn < blocks && !failure; ++turn) {
    blockIdx.x = backward ? blocks - 1 - turn : turn;
    run_block(threads, backward);
  }
  if (failure) fibers_made = 0;  // They are stuck in the middle of it.
  return failure;
}
}
