// Pair loops from coordinate differences, which cancel nothing: any dimension, either precision, any card.
//
// A thread keeps the squared distances from ROWS targets to a tile of TILE sources in registers. All threads of a warp
// read the same sources, so those come by broadcast from the first-level cache and no shared memory is needed.
// blockIdx.x picks the targets, blockIdx.y a span of source tiles, and blockIdx.z a group of weight columns. Each span
// has its own slice of the output, so nothing is added atomically and the bits do not depend on scheduling.
//
// Defined before this file: T, THREADS, ROWS, TILE, COLUMNS, profile(), and the name of one of the loops below.

constexpr int BLOCK = THREADS * ROWS;
constexpr int RUN = 256 / TILE;  // tiles whose terms are added in T before they join a float64 total
constexpr int CHAIN = 16;        // float32 squares that are added without compensation

struct alignas(16) Tile {
  T at[TILE];
};

// q[r][j], for this thread's targets (width, BLOCK) and one tile of sources (width).
template <bool STRETCHED>
__device__ __forceinline__ void squared_distances(T (&q)[ROWS][TILE], const T* __restrict__ targets,
                                                  const Tile* __restrict__ sources, const T* __restrict__ stretch,
                                                  int width) {
  T settled[ROWS][TILE] = {};
  const int chain = sizeof(T) == 4 ? CHAIN : width;
  for (int first = 0;; first += chain) {
    const int stop = min(first + chain, width);
#pragma unroll 2
    for (int c = first; c < stop; c++) {
      const Tile x = sources[c];
      EACH(r, ROWS) {
        const T y = targets[(long long)c * BLOCK + r * THREADS];
        EACH(j, TILE) {
          const T difference = STRETCHED ? (y - x.at[j]) * stretch[c] : y - x.at[j];
          q[r][j] += difference * difference;
        }
      }
    }
    if (stop == width) break;
    // Kahan's summation: what the addition rounds away stays in q for the next chain.
    EACH(r, ROWS) EACH(j, TILE) {
      const T sum = settled[r][j] + q[r][j];
      q[r][j] -= sum - settled[r][j];
      settled[r][j] = sum;
    }
  }
  if (sizeof(T) == 4) {
    EACH(r, ROWS) EACH(j, TILE) q[r][j] += settled[r][j];
  }
}

// Every loop starts with these. Points are padded with copies of the last one, and weights with zeros.
#define PAIRS                                                                                                         \
  const T *__restrict__ targets, const Tile *__restrict__ sources, const T *__restrict__ stretch, int stretched,      \
      const T *__restrict__ constants, T factor, int width, int tiles, int span

#define BEGIN_PAIRS                                                                                                   \
  const long long padded = (long long)gridDim.x * BLOCK, target = (long long)blockIdx.x * BLOCK + threadIdx.x;        \
  const int first_tile = blockIdx.y * span, last_tile = min(first_tile + span, tiles);                                \
  targets += (long long)blockIdx.x * BLOCK * width + threadIdx.x

// Declares values[r][j]: the profile between this thread's targets and a tile.
#define EVALUATE(values, tile)                                                                                        \
  T values[ROWS][TILE] = {};                                                                                          \
  if (stretched)                                                                                                      \
    squared_distances<true>(values, targets, sources + (long long)tile * width, stretch, width);                      \
  else                                                                                                                \
    squared_distances<false>(values, targets, sources + (long long)tile * width, stretch, width);                     \
  EACH(r, ROWS) EACH(j, TILE) values[r][j] = profile(factor * values[r][j], constants)

#ifdef SUMS
// weights: (tiles, groups, COLUMNS). out: (spans, groups, COLUMNS, padded), zeros.
KERNEL run(PAIRS, const Tile* __restrict__ weights, double* __restrict__ out) {
  BEGIN_PAIRS;
  out += ((long long)blockIdx.y * gridDim.z + blockIdx.z) * COLUMNS * padded + target;
  for (int start = first_tile; start < last_tile; start += RUN) {
    T sums[COLUMNS][ROWS] = {};
    for (int tile = start; tile < min(start + RUN, last_tile); tile++) {
      EVALUATE(values, tile);
      EACH(k, COLUMNS) {
        const Tile w = weights[((long long)tile * gridDim.z + blockIdx.z) * COLUMNS + k];
        EACH(r, ROWS) EACH(j, TILE) sums[k][r] += w.at[j] * values[r][j];
      }
    }
    EACH(k, COLUMNS) EACH(r, ROWS) out[k * padded + r * THREADS] += sums[k][r];
  }
}
#endif

#ifdef MUTUAL_SUMS
// Each lane gets the warp's total of terms[lane % TILE]. In each round it trades half of its terms with another lane.
__device__ __forceinline__ T warp_totals(T (&terms)[TILE]) {
#pragma unroll
  for (int half = TILE / 2; half; half /= 2) {
    const bool upper = threadIdx.x & half;
    EACH(j, TILE / 2) if (j < half) {
      const T kept = upper ? terms[j + half] : terms[j], given = upper ? terms[j] : terms[j + half];
      terms[j] = kept + __shfl_xor_sync(0xffffffff, given, half);
    }
  }
#pragma unroll
  for (int other = TILE; other < 32; other *= 2) terms[0] += __shfl_xor_sync(0xffffffff, terms[0], other);
  return terms[0];
}

// Both sides' sums from one evaluation of each pair, for one weight column.
// target_weights: (padded). at_sources: (warps, tiles * TILE). out: (spans, padded), zeros.
KERNEL run(PAIRS, const Tile* __restrict__ weights, const T* __restrict__ target_weights, T* __restrict__ at_sources,
           double* __restrict__ out) {
  BEGIN_PAIRS;
  const int lane = threadIdx.x & 31;
  at_sources += ((long long)blockIdx.x * (THREADS / 32) + threadIdx.x / 32) * tiles * TILE + lane;
  out += blockIdx.y * padded + target;
  T own[ROWS];
  EACH(r, ROWS) own[r] = target_weights[target + r * THREADS];
  for (int start = first_tile; start < last_tile; start += RUN) {
    T sums[ROWS] = {};
    for (int tile = start; tile < min(start + RUN, last_tile); tile++) {
      EVALUATE(values, tile);
      const Tile w = weights[tile];
      T terms[TILE] = {};
      EACH(r, ROWS) EACH(j, TILE) sums[r] += w.at[j] * values[r][j], terms[j] += own[r] * values[r][j];
      const T total = warp_totals(terms);
      if (lane < TILE) at_sources[(long long)tile * TILE] = total;
    }
    EACH(r, ROWS) out[r * THREADS] += sums[r];
  }
}
#endif

#ifdef LOG_SUMS
// The reference moves only when a term passes it by this much, so that few roundings of the rescaling pile up.
constexpr T HEADROOM = 4;

// log_weights is padded with -inf. skipped: (padded). out: (spans, 2, padded), the references and the sums.
KERNEL run(PAIRS, const Tile* __restrict__ log_weights, const long long* __restrict__ skipped, T lowest,
           double* __restrict__ out) {
  BEGIN_PAIRS;
  T reference[ROWS];
  double total[ROWS] = {};
  long long skip[ROWS];
  EACH(r, ROWS) reference[r] = lowest, skip[r] = skipped[target + r * THREADS];
  for (int tile = first_tile; tile < last_tile; tile++) {
    EVALUATE(terms, tile);
    const Tile w = log_weights[tile];
    EACH(r, ROWS) {
      const int left_out = skip[r] >= 0 && skip[r] / TILE == tile ? skip[r] % TILE : -1;
      T top = lowest, sum = 0;
      EACH(j, TILE) {
        terms[r][j] = j == left_out ? 2 * lowest : terms[r][j] + w.at[j];  // twice the lowest number is -inf
        top = maximum(top, terms[r][j]);
      }
      if (top > reference[r] + HEADROOM) {
        total[r] *= exponential(reference[r] - top);
        reference[r] = top;
      }
      EACH(j, TILE) sum += exponential(terms[r][j] - reference[r]);
      total[r] += sum;
    }
  }
  out += blockIdx.y * 2 * padded + target;
  EACH(r, ROWS) out[r * THREADS] = reference[r], out[padded + r * THREADS] = total[r];
}
#endif

#ifdef SLOPE_SUMS
// weights: (tiles). out: (spans, width, padded), zeros.
KERNEL run(PAIRS, const Tile* __restrict__ weights, double* __restrict__ out) {
  BEGIN_PAIRS;
  out += blockIdx.y * padded * width + target;
  for (int tile = first_tile; tile < last_tile; tile++) {
    EVALUATE(slopes, tile);
    const Tile w = weights[tile];
    EACH(r, ROWS) EACH(j, TILE) slopes[r][j] *= w.at[j];
    for (int c = 0; c < width; c++) {
      const Tile x = sources[(long long)tile * width + c];
      EACH(r, ROWS) {
        const T y = targets[(long long)c * BLOCK + r * THREADS];
        T sum = 0;
        EACH(j, TILE) sum += slopes[r][j] * (y - x.at[j]);
        out[c * padded + r * THREADS] += sum;
      }
    }
  }
}
#endif

#ifdef MATRIX
// out: (tiles * TILE, padded).
KERNEL run(PAIRS, T* __restrict__ out) {
  BEGIN_PAIRS;
  for (int tile = first_tile; tile < last_tile; tile++) {
    EVALUATE(values, tile);
    EACH(r, ROWS) EACH(j, TILE) out[((long long)tile * TILE + j) * padded + target + r * THREADS] = values[r][j];
  }
}
#endif
