// What every source starts with. Defined before this file: T and THREADS.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
// A loop that is unrolled, so that the arrays it indexes stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// The hardware's exponential is within 1e-5 down to float32's underflow. Its logarithm is too coarse near 1.
__device__ __forceinline__ float exponential(float x) { return __expf(x); }
__device__ __forceinline__ double exponential(double x) { return exp(x); }

// Unlike fmax and fmin, these keep a NaN in `a`, so that a kernel that fails is noticed.
__device__ __forceinline__ T maximum(T a, T b) { return a < b ? b : a; }
__device__ __forceinline__ T minimum(T a, T b) { return a > b ? b : a; }
