/* Vectors of floats, and the one matrix tile from which all products are made.
 *
 * The library is compiled once for float32 and once for bfloat16. Sums are in float32 in both. Each
 * result is computed by one thread in a fixed order, so it does not depend on which one.
 */
#include <immintrin.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL(a, b) (((a) + (b) - 1) / (b))

/* A tile's sums, ROWS by VECTORS, fill three quarters of the registers. */
#define ROWS 6
#ifdef __AVX512F__
#define LANES 16
#define VECTORS 4
#define AVX(name) _mm512_##name
#else
#define LANES 8
#define VECTORS 2
#define AVX(name) _mm256_##name
#endif
#define PANEL (LANES * VECTORS)

typedef float vec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
/* A word is what one lane multiplies at a time: one float32, or a PAIR of bfloat16. */
typedef int32_t word __attribute__((aligned(1), may_alias));

INLINE vec splat(float x) { return AVX(set1_ps)(x); }

#ifdef BFLOAT16
typedef uint16_t real;
#define PAIR 2
INLINE vec load(const real *from) {
    return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((void *)from)), 16);
}
INLINE void store(real *to, vec x) { _mm256_storeu_si256((void *)to, (__m256i)_mm512_cvtneps_pbh(x)); }
INLINE vec add_product(vec sum, word a, vec b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(a), (__m512bh)b);
}
#else
typedef float real;
#define PAIR 1
INLINE vec load(const real *from) { return *(const vec *)from; }
INLINE void store(real *to, vec x) { *(vec *)to = x; }
INLINE vec add_product(vec sum, word a, vec b) { return AVX(fmadd_ps)((vec)AVX(set1_epi32)(a), b, sum); }
#endif

/* These two touch no more than `count` numbers. */
INLINE vec load_some(const real *from, long count) {
    if (count >= LANES) return load(from);
    real some[LANES] = {0};
    memcpy(some, from, count * sizeof(real));
    return load(some);
}

INLINE void store_some(real *to, vec x, long count) {
    if (count >= LANES) {
        store(to, x);
    } else {
        real some[LANES];
        store(some, x);
        memcpy(to, some, count * sizeof(real));
    }
}

#ifdef __AVX512F__
INLINE float total(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float largest(vec x) { return _mm512_reduce_max_ps(x); }
#else
INLINE float total(vec x) { return x[0] + x[1] + x[2] + x[3] + (x[4] + x[5] + x[6] + x[7]); }
INLINE float largest(vec x) {
    float most = x[0];
    for (int lane = 1; lane < LANES; lane++) most = x[lane] > most ? x[lane] : most;
    return most;
}
#endif

/* exp(x), to about one unit in the last place. It is 0 at and below -88, and NaN stays NaN. */
INLINE vec exponential(vec x) {
    x = AVX(min_ps)(splat(88), AVX(max_ps)(splat(-88), x));
    ints power = (ints)AVX(cvtps_epi32)(x * 1.44269504f);
    vec n = __builtin_convertvector(power, vec);
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2, in two parts */
    vec p = ((((1.9875691500e-4f * r + 1.3981999507e-3f) * r + 8.3334519073e-3f) * r
              + 4.1665795894e-2f) * r + 1.6666665459e-1f) * r + 5.0000001201e-1f;
    return (p * r * r + r + 1) * (vec)((power + 127) << 23);
}

/* sums[row][column] (+)= the sum over `words` of left[row][word] * right[word][column]. */
typedef struct {
    const real *left;
    long left_stride; /* in numbers, from one row to the next */
    const vec *right;
    long word_stride, vector_stride; /* in vectors */
    long words;
    float *sums;
    long sums_stride;
    int adds;          /* whether `sums` already holds a part of the result */
    const char *ahead; /* memory to prefetch, `ahead_stride` bytes for each word */
    long ahead_stride;
} Tile;

INLINE void fixed_tile(Tile t, const int rows, const int vectors) {
    vec sums[ROWS][VECTORS], right[VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sums[i][j] = t.adds ? ((vec *)(t.sums + i * t.sums_stride))[j] : splat(0);
    for (long w = 0; w < t.words; w++, t.right += t.word_stride, t.ahead += t.ahead_stride) {
        _mm_prefetch(t.ahead, _MM_HINT_T1);
        UNROLL for (int j = 0; j < vectors; j++) right[j] = t.right[j * t.vector_stride];
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++)
                sums[i][j] = add_product(sums[i][j], ((word *)(t.left + i * t.left_stride))[w], right[j]);
    }
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) ((vec *)(t.sums + i * t.sums_stride))[j] = sums[i][j];
}

/* The sums stay in registers only if the tile's shape is a constant, so each shape has a case. */
#define SHAPE(r, v) case (r) * 8 + (v): fixed_tile(*t, r, MIN(v, VECTORS)); break;
#define SHAPES(r) SHAPE(r, 1) SHAPE(r, 2) SHAPE(r, 3) SHAPE(r, 4)
static __attribute__((noinline)) void tile(const Tile *t, long rows, long vectors) {
    switch (rows * 8 + vectors) { SHAPES(1) SHAPES(2) SHAPES(3) SHAPES(4) SHAPES(5) SHAPES(6) }
}
