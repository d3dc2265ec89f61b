// The fused float32 sum on tensor cores: q = |x|^2 + |y|^2 - 2 x.y, then the profile and the weights, all in registers.
//
// Each coordinate is the sum of two float16 numbers, so three products give x.y to float32's precision. expansion.py
// bounds the error, and says which points this loop may take and which of their pairs it must redo.
//
// A warp takes M_TILES x 16 targets against N_TILES x 8 sources at a time. In the fragments of mma.m16n8k16, lane
// 4g + t holds columns 2t, 2t + 1, 2t + 8 and 2t + 9 of target g, of target g + 8 and of source g, and receives the
// products of those two targets with sources 2t and 2t + 1. Any order of the columns gives the same products, so a
// lane simply takes four neighbours. A source's uint4 holds their high parts in x and y, and their low parts in z and
// w. Two targets share one uint4 for their high parts and another for their low parts, in the order that mma takes.
//
// Defined before this file: T, THREADS, M_TILES, N_TILES, COLUMNS, REDOES, profile(), and HELD: the steps of 16 columns
// if the targets fit in registers, else 0.

constexpr int ROWS = 2 * M_TILES;  // targets for each lane, 8 apart
constexpr int RUN = 64 / N_TILES;  // turns whose terms are added in float32 before they join a float64 total

#ifdef __CUDACC__
__device__ __forceinline__ void mma(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
#endif

// Adds one step of 16 columns to the products. Tensor cores truncate when they add, so each step starts from zero,
// with the small parts first, and joins the others by an addition that rounds.
__device__ __forceinline__ void add_step(float (&dots)[N_TILES][M_TILES][4], const uint4 (&a)[ROWS],
                                         const uint4* __restrict__ sources, int steps, bool first) {
  EACH(n, N_TILES) {
    const uint4 b = sources[n * steps * 32];
    EACH(m, M_TILES) {
      const uint4 high = a[2 * m], low = a[2 * m + 1];
      float c[4] = {};
      mma(c, low, b.x, b.y);
      mma(c, high, b.z, b.w);
      mma(c, high, b.x, b.y);
      EACH(i, 4) dots[n][m][i] = first ? c[i] : dots[n][m][i] + c[i];
    }
  }
}

__device__ __forceinline__ float from_differences(const double* y, const double* x, const double* inverse, int width) {
  double q = 0;
#pragma unroll 2
  for (int c = 0; c < width; c++) {
    const double difference = (y[c] - x[c]) * inverse[c];
    q += difference * difference;
  }
  return q;
}

// targets: (points / 16, 2 parts, steps, 32 lanes). sources: (points / 8, steps, 32 lanes).
// They are scaled so that q = norm + norm + factor * product.
// limits: for each target, the q below which, if REDOES, its pairs are redone from the rows as stored.
// weights: (sources / 8, groups, COLUMNS, 4 pairs). out: (spans, groups, COLUMNS, padded), zeros.
KERNEL run(const uint4* __restrict__ targets, const float* __restrict__ target_norms, const double* target_rows,
           const uint4* __restrict__ sources, const float2* __restrict__ source_norms, const double* source_rows,
           const float* __restrict__ limits, const double* inverse, const float* __restrict__ constants, float factor,
           int width, int turns, int span, const float2* __restrict__ weights, double* __restrict__ out) {
  const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3, steps = HELD ? HELD : (width + 15) / 16;
  const long long padded = (long long)gridDim.x * (THREADS / 32) * ROWS * 8;
  const long long first_row = ((long long)blockIdx.x * (THREADS / 32) + (threadIdx.x >> 5)) * ROWS * 8;
  const int first_turn = blockIdx.y * span, last_turn = min(first_turn + span, turns);
  targets += first_row / 8 * steps * 32 + lane;
  out += ((long long)blockIdx.y * gridDim.z + blockIdx.z) * COLUMNS * padded + first_row + g;

  uint4 a[HELD ? HELD : 1][ROWS];
  float norm[ROWS], limit[ROWS];
  EACH(r, ROWS) {
    norm[r] = target_norms[first_row + 8 * r + g];
    limit[r] = limits[first_row + 8 * r + g];
    EACH(step, HELD) a[step][r] = targets[(r * steps + step) * 32];
  }

  for (int start = first_turn; start < last_turn; start += RUN) {
    float sums[COLUMNS][ROWS] = {};
    for (int turn = start; turn < min(start + RUN, last_turn); turn++) {
      const long long tile = (long long)turn * N_TILES;
      const uint4* b = sources + tile * steps * 32 + lane;
      float dots[N_TILES][M_TILES][4] = {};
#if HELD
      EACH(step, HELD) add_step(dots, a[step], b + step * 32, steps, step == 0);
#else
      for (int step = 0; step < steps; step++) {
        EACH(r, ROWS) a[0][r] = targets[(r * steps + step) * 32];
        add_step(dots, a[0], b + step * 32, steps, false);
      }
#endif
      EACH(n, N_TILES) {
        const float2 norms = source_norms[(tile + n) * 4 + t];
        float q[ROWS][2];
        bool near = false;
        EACH(r, ROWS) EACH(j, 2) {
          q[r][j] = norm[r] + (j ? norms.y : norms.x) + factor * dots[n][r / 2][r % 2 * 2 + j];
          near |= q[r][j] < limit[r];
        }
        if (REDOES && near) {
          // This is rare, so it is a loop that takes few registers.
          unsigned pairs = 0;
          EACH(r, ROWS) EACH(j, 2) pairs |= (q[r][j] < limit[r]) << (2 * r + j);
          for (; pairs; pairs &= pairs - 1) {
            const int i = __ffs(pairs) - 1;
            const long long y = first_row + i / 2 * 8 + g, x = (tile + n) * 8 + 2 * t + i % 2;
            const float redone = from_differences(target_rows + y * width, source_rows + x * width, inverse, width);
            EACH(r, ROWS) EACH(j, 2) q[r][j] = i == 2 * r + j ? redone : q[r][j];
          }
        }
        if (REDOES) __syncwarp();
        // Rounding can make q negative. A limit is positive, so such a pair has been redone if any has.
        EACH(r, ROWS) EACH(j, 2) q[r][j] = profile(REDOES ? q[r][j] : fmaxf(q[r][j], 0), constants);
        EACH(k, COLUMNS) {
          const float2 w = weights[(((tile + n) * gridDim.z + blockIdx.z) * COLUMNS + k) * 4 + t];
          EACH(r, ROWS) sums[k][r] += w.x * q[r][0], sums[k][r] += w.y * q[r][1];
        }
      }
    }
    EACH(k, COLUMNS) EACH(r, ROWS) {
      float sum = sums[k][r];
      sum += __shfl_xor_sync(0xffffffff, sum, 1);
      sum += __shfl_xor_sync(0xffffffff, sum, 2);
      if (t == 0) out[k * padded + 8 * r] += sum;
    }
  }
}
