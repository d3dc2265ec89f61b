// CUDA's built-ins for the host compiler, as far as distkern's sources use them. It includes no header, to build fast.

#define __global__
#define __device__
#define __forceinline__ inline
#define __ffs __builtin_ffs
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after another

struct uint3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };

// What runtime.cpp offers to the thread that is running.
struct Runtime {
  uint3 thread, block, grid;
  void (*sync_block)();
  void (*sync_warp)();
  double (*shuffle_xor)(double value, int mask);
  void (*mma)(float* c, const unsigned* fragments);
};
static Runtime* runtime;

#define threadIdx runtime->thread
#define blockIdx runtime->block
#define gridDim runtime->grid
#define __syncthreads runtime->sync_block
#define __syncwarp runtime->sync_warp

template <class N> N __shfl_xor_sync(unsigned, N value, int mask) { return runtime->shuffle_xor(value, mask); }

static inline void mma(float* c, uint4 a, unsigned b0, unsigned b1) {
  const unsigned fragments[] = {a.x, a.y, a.z, a.w, b0, b1};
  runtime->mma(c, fragments);
}

template <class N> N atomicAdd(N* at, N value) { return (*at += value) - value; }

#define BOTH(name) \
  static inline float name(float x) { return __builtin_##name##f(x); } \
  static inline double name(double x) { return __builtin_##name(x); }
namespace cuda {
BOTH(sqrt) BOTH(log) BOTH(floor) BOTH(fabs) BOTH(exp)
static inline long long llrint(double x) { return __builtin_llrint(x); }
static inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
static inline int min(int a, int b) { return a < b ? a : b; }
// As the hardware does it: a rounded product, a power of two, and no subnormal result.
static inline float __expf(float x) {
  const float value = __builtin_exp2f(x * 1.442695041f);
  return value < __FLT_MIN__ ? 0 : value;
}
}
using namespace cuda;

// A parameter's type as NumPy's kind and size, after a star if it is a pointer. A `Tile` counts as its entries.
template <class P> struct Entry { using type = P; };
template <> struct Entry<float2> { using type = float; };
template <class P> auto entry_of(const P* p, int) -> decltype(+p->at[0]);
template <class P> typename Entry<P>::type entry_of(const P* p, long);

template <class P> void describe(char*& text, P) {
  *text++ = P(0.5) ? 'f' : 'i', *text++ = '0' + sizeof(P), *text++ = ' ';
}
static inline void describe(char*& text, uint4) { *text++ = 'f', *text++ = '2', *text++ = ' '; }
template <class P> void describe(char*& text, P* p) { *text++ = '*', describe(text, decltype(entry_of(p, 0)){}); }
template <class... P> void describe_all(char* text, void (*)(P...)) { (describe(text, P{}), ...); }

template <class... P> struct Call {
  Call(void (*kernel)(P...), P... arguments) { kernel(arguments...); }
};
// Braces read the arguments from left to right.
template <class... P> void call(void (*kernel)(P...), void** at) { Call<P...>{kernel, *(P*)*at++...}; }

#define EXPORT(kernel) \
  extern "C" void signature(char* text) { describe_all(text, kernel); } \
  extern "C" void thread(Runtime* shared, void** arguments) { runtime = shared, call(kernel, arguments); }
