// Runs a grid one block at a time, each thread on a stack of its own. A thread yields where it waits for others.
// The layout of the mma fragments is that of mma.m16n8k16 with .f16 operands in NVIDIA's PTX ISA.

#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <ucontext.h>

namespace {

constexpr int MOST_THREADS = 256, STACK_BYTES = 1 << 16;

struct Barrier { int waiting, passed; };
struct Warp {
  Barrier barrier;
  unsigned fragments[32][6];
  double values[32][4], results[32][4];
};

Runtime state;
Barrier block_barrier;
Warp warps[MOST_THREADS / 32];
jmp_buf scheduler, resume[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
void (*kernel)(Runtime*, void**);
void** arguments;
int threads, finished, started;
bool moved;

void yield() {
  if (!_setjmp(resume[state.thread.x])) _longjmp(scheduler, 1);
}

// The last thread to arrive runs `action`.
template <class Action> void wait(Barrier& barrier, int count, Action action) {
  const int passed = barrier.passed;
  moved = true;
  if (++barrier.waiting == count) action(), barrier.waiting = 0, barrier.passed++;
  while (barrier.passed == passed) yield();
}

Warp& warp() { return warps[state.thread.x / 32]; }
void sync_block() { wait(block_barrier, threads, [] {}); }
void sync_warp() { wait(warp().barrier, 32, [] {}); }

double shuffle_xor(double value, int mask) {
  Warp& w = warp();
  const int lane = state.thread.x % 32;
  w.values[lane][0] = value;
  wait(w.barrier, 32, [&] { __builtin_memcpy(w.results, w.values, sizeof w.values); });
  return w.results[lane ^ mask][0];
}

double power_of_two(int exponent) {
  const unsigned long long bits = (unsigned long long)(exponent + 1023) << 52;
  return *(const double*)&bits;
}

int exponent_of(double x) { return (*(const unsigned long long*)&x >> 52 & 2047) - 1023; }

double from_half(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 31) return __builtin_inf();
  const double size = exponent ? (fraction + 1024) * power_of_two(exponent - 25) : fraction * power_of_two(-24);
  return bits & 0x8000 ? -size : size;
}

// The least accurate addition that the error bound allows for: eight exact products and the accumulator are cut to
// 25 bits of the largest, and their sum is cut to float32.
double add_truncating(double sum, const double* a, const double* b) {
  double terms[9] = {sum}, largest = __builtin_fabs(sum);
  for (int k = 0; k < 8; k++) {
    terms[k + 1] = a[k] * b[k];
    if (!(__builtin_fabs(terms[k + 1]) <= largest)) largest = __builtin_fabs(terms[k + 1]);
  }
  if (largest == 0 || !__builtin_isfinite(largest)) return largest;
  const int exponent = exponent_of(largest) - 24;
  long long total = 0;
  for (double term : terms) total += (long long)(term * power_of_two(-exponent));
  sum = total * power_of_two(exponent);
  *(unsigned long long*)&sum &= ~0ull << 29;
  return sum;
}

void multiply(Warp& w) {
  double a[16][16], b[8][16];
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 12; i++) {
      const int g = lane / 4, k = lane % 4 * 2 + i % 2, reg = i / 2;
      const double value = from_half(w.fragments[lane][reg] >> 16 * (i % 2) & 0xffff);
      (reg < 4 ? a[g + reg % 2 * 8][k + reg / 2 * 8] : b[g][k + (reg - 4) * 8]) = value;
    }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) {
      const double *row = a[lane / 4 + i / 2 * 8], *column = b[lane % 4 * 2 + i % 2];
      w.results[lane][i] = add_truncating(add_truncating(w.values[lane][i], row, column), row + 8, column + 8);
    }
}

void warp_mma(float* c, const unsigned* fragments) {
  Warp& w = warp();
  const int lane = state.thread.x % 32;
  __builtin_memcpy(w.fragments[lane], fragments, sizeof w.fragments[lane]);
  for (int i = 0; i < 4; i++) w.values[lane][i] = c[i];
  wait(w.barrier, 32, [&] { multiply(w); });
  for (int i = 0; i < 4; i++) c[i] = w.results[lane][i];
}

// A thread's stack is made once, and serves every block of every launch.
Barrier end_barrier;
void thread_main() {
  while (true) {
    yield();
    kernel(&state, arguments);
    wait(end_barrier, threads, [] {});
    finished++, moved = true;
  }
}

void start_thread(int number) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[number], context.uc_stack.ss_size = STACK_BYTES, context.uc_link = nullptr;
  makecontext(&context, thread_main, 0);
  state.thread = {(unsigned)number, 0, 0};
  if (!_setjmp(scheduler)) setcontext(&context);
}

void step_thread(int number) {
  state.thread = {(unsigned)number, 0, 0};
  if (!_setjmp(scheduler)) _longjmp(resume[number], 1);
}

}  // namespace

// Returns 1 if the threads of a block wait for each other for ever.
extern "C" int launch(void (*function)(Runtime*, void**), void** given, unsigned x, unsigned y, unsigned z, int count) {
  state = {{}, {}, {x, y, z}, sync_block, sync_warp, shuffle_xor, warp_mma};
  kernel = function, arguments = given, threads = count;
  for (; started < threads; started++) start_thread(started);
  for (unsigned block = 0; block < x * y * z; block++) {
    state.block = {block % x, block / x % y, block / x / y};
    bool done[MOST_THREADS] = {};
    for (finished = 0; finished < threads;) {
      moved = false;
      for (int number = 0; number < threads; number++) {
        const int before = finished;
        if (!done[number]) step_thread(number);
        done[number] |= finished > before;
      }
      if (!moved) {
        started = block_barrier.waiting = end_barrier.waiting = 0;
        for (Warp& w : warps) w.barrier.waiting = 0;
        return 1;
      }
    }
  }
  return 0;
}
