// Spreading onto, and gathering from, one periodic B-spline grid for each direction.
//
// positions: (directions, count), in cells. basis: (ORDER nodes, ORDER powers). cells is a power of two.
// Defined before this file: T, THREADS, ORDER, SHARED_CELLS, and one of SPREAD, GATHER.

// Returns the first node, not yet wrapped, and fills in the weights of all.
__device__ __forceinline__ int locate(T position, const T* __restrict__ basis, T (&shares)[ORDER]) {
  position = minimum(maximum(position, -(1 << 30)), 1 << 30);
  const T cell = floor(position), within = position - cell;
  EACH(node, ORDER) {
    shares[node] = basis[node * ORDER + ORDER - 1];
    EACH(i, ORDER - 1) shares[node] = shares[node] * within + basis[node * ORDER + ORDER - 2 - i];
  }
  return (int)cell;
}

#ifdef SPREAD
// Adds in 64-bit fixed point, so the order of the atomic additions changes no bit.
// blockIdx picks a span of points, a direction and a column. weights: (columns, count), scaled so that no sum
// overflows. out: (columns, directions, cells), zeros.
KERNEL run(const T* __restrict__ positions, const T* __restrict__ basis, int count, int cells,
           const T* __restrict__ weights, int span, unsigned long long* out) {
  // Shared memory adds only 32-bit integers natively, so a number is two words.
  __shared__ unsigned low[SHARED_CELLS], high[SHARED_CELLS];
  // Lanes use different copies of a small grid, so that they seldom collide. A large one is not copied at all.
  const int copies = min(SHARED_CELLS / cells, 32), copy = threadIdx.x & (copies - 1);
  positions += (long long)blockIdx.y * count;
  weights += (long long)blockIdx.z * count;
  out += ((long long)blockIdx.z * gridDim.y + blockIdx.y) * cells;

  for (int i = threadIdx.x; i < copies * cells; i += THREADS) low[i] = high[i] = 0;
  __syncthreads();
  const int first = blockIdx.x * span, last = min(first + span, count);
  for (int i = first + threadIdx.x; i < last; i += THREADS) {
    T shares[ORDER];
    const int cell = locate(positions[i], basis, shares);
    EACH(node, ORDER) {
      const unsigned long long term = llrint(shares[node] * weights[i]);
      const int at = (cell + node) & (cells - 1);
      if (copies) {
        const unsigned part = (unsigned)term, carry = atomicAdd(low + at * copies + copy, part) + part < part;
        atomicAdd(high + at * copies + copy, (unsigned)(term >> 32) + carry);
      } else {
        atomicAdd(out + at, term);
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < copies * cells; i += THREADS) {
    const unsigned long long sum = (unsigned long long)high[i] << 32 | low[i];
    if (sum) atomicAdd(out + i / copies, sum);
  }
}
#endif

#ifdef GATHER
constexpr int RUN = 16;  // directions that are added in T before they join a float64 total

// A thread takes one point, and blockIdx.y a column.
// grids: (columns, directions, cells). Adds to out: (columns, count).
KERNEL run(const T* __restrict__ positions, const T* __restrict__ basis, int count, int cells,
           const T* __restrict__ grids, int directions, double* __restrict__ out) {
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= count) return;
  double total = 0;
  for (int start = 0; start < directions; start += RUN) {
    T sum = 0;
#pragma unroll 4
    for (int p = start; p < min(start + RUN, directions); p++) {
      T shares[ORDER];
      const int cell = locate(positions[(long long)p * count + i], basis, shares);
      const T* grid = grids + ((long long)blockIdx.y * directions + p) * cells;
      EACH(node, ORDER) sum += shares[node] * grid[(cell + node) & (cells - 1)];
    }
    total += sum;
  }
  out[(long long)blockIdx.y * count + i] += total;
}
#endif
