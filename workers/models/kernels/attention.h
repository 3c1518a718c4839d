/* Causal attention to a trunk that all rows share, and to each row's own branch.
 *
 * A cache of keys or values is [key head][row][position][feature], but its numbers are ordered as
 * the tile reads them: keys as [page of LANES positions][word of features][position], and values
 * as [word of positions][feature]. The capacity and the features are multiples of LANES. Unused
 * entries must be finite, because they are multiplied by zero.
 */

/* Stores packed keys and values. Each of the `places` is a cell, a row and a position. */
void remember(long threads, const real *key, long key_stride, long key_head_stride,
              const real *value, long value_stride, long value_head_stride, const long *places,
              long count, real *keys, real *values, long heads, long rows, long capacity,
              long features) {
#pragma omp parallel for num_threads(threads) if (count > 8)
    for (long n = 0; n < count; n++)
        for (long head = 0; head < heads; head++) {
            long cell = places[3 * n], row = places[3 * n + 1], at = places[3 * n + 2];
            long start = (head * rows + row) * capacity * features;
            const word *k = (const word *)(key + cell * key_stride + head * key_head_stride);
            const real *v = value + cell * value_stride + head * value_head_stride;
            word *to_key = (word *)(keys + start + (at - at % LANES) * features) + at % LANES;
            real *to_value = values + start + (at - at % PAIR) * features + at % PAIR;
            for (long w = 0; w < features / PAIR; w++) to_key[w * LANES] = k[w];
            for (long f = 0; f < features; f++) to_value[f * PAIR] = v[f];
        }
}

/* One head's keys and values in the trunk or in a branch, and where their scores begin. */
typedef struct {
    const real *keys, *values;
    long length, first_score;
} Span;

static void score(const real *queries, long count, long features, Span span, float *scores,
                  long width, const real *ahead) {
    long words = features / PAIR, pages = CEIL(span.length, LANES);
    for (long page = 0; page < pages; page += VECTORS) {
        Tile t = {queries, features, (const vec *)span.keys + page * words, 1, words, words,
                  scores + span.first_score + page * LANES, width, 0,
                  (const char *)ahead + page / VECTORS * words * 64, 64};
        tile(&t, count, MIN(VECTORS, pages - page));
    }
}

static void mix(const real *weights, long width, long count, long features, Span span, float *sums,
                int adds, const real *ahead) {
    long vectors = features / LANES;
    for (long v = 0; v < vectors; v += VECTORS) {
        Tile t = {weights + span.first_score, width, (const vec *)span.values + v, vectors, 1,
                  CEIL(span.length, PAIR), sums + v * LANES, features, adds, (const char *)ahead, 64};
        tile(&t, count, MIN(VECTORS, vectors - v));
    }
}

/* Writes exp(scale * (score - largest score)) as the weights, and returns their sum. */
INLINE float weigh(const float *scores, long count, float scale, real *weights) {
    vec most = splat(-__builtin_inff()), sum = splat(0);
    for (long n = 0; n < count; n += LANES) most = AVX(max_ps)(most, *(vec *)(scores + n));
    most = splat(largest(most));
    for (long n = 0; n < count; n += LANES) {
        vec weight = exponential((*(vec *)(scores + n) - most) * scale);
        store(weights + n, weight);
        sum += weight;
    }
    return total(sum);
}

/* Each of the `runs` is a first cell, a count of cells, a row and the first cell's position in its
 * branch. `out` is [cell][head][feature]. `scratch` has 2 * ROWS * (width + features) floats for
 * each thread, where `width` is the two capacities together.
 */
void attend(long threads, const real *query, long query_stride, long query_head_stride, real *out,
            const long *runs, long run_count, const real *trunk_keys, const real *trunk_values,
            long trunk_length, long trunk_capacity, const real *keys, const real *values,
            long key_heads, long rows, long capacity, long features, long group, float *scratch,
            double scale) {
    long width = trunk_capacity + capacity, after_trunk = CEIL(trunk_length, LANES) * LANES;
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4)
    for (long job = 0; job < key_heads * run_count; job++) {
        float *scores = scratch + omp_get_thread_num() * 2 * ROWS * (width + features);
        float *sums = scores + ROWS * width, totals[ROWS];
        real *queries = (real *)(sums + ROWS * features), *weights = queries + ROWS * features;
        const long head = job / run_count, *run = runs + 4 * (job % run_count);
        long shared = head * trunk_capacity * features, own = (head * rows + run[2]) * capacity * features;
        Span trunk = {trunk_keys + shared, trunk_values + shared, trunk_length, 0};
        /* The query heads that share this key head count as further queries. */
        for (long first = 0; first < run[1] * group; first += ROWS) {
            long count = MIN(ROWS, run[1] * group - first), cells[ROWS], heads[ROWS];
            for (long i = 0; i < count; i++) {
                cells[i] = run[0] + (first + i) / group, heads[i] = head * group + (first + i) % group;
                memcpy(queries + i * features, query + cells[i] * query_stride + heads[i] * query_head_stride,
                       features * sizeof(real));
            }
            Span branch = {keys + own, values + own, run[3] + cells[count - 1] - run[0] + 1, after_trunk};
            long used = after_trunk + CEIL(branch.length, LANES) * LANES;
            score(queries, count, features, trunk, scores, width, branch.keys);
            score(queries, count, features, branch, scores, width, branch.values);
            for (long i = 0; i < count; i++) {
                float *row = scores + i * width;
                for (long n = trunk_length; n < after_trunk; n++) row[n] = -__builtin_inff();
                for (long n = after_trunk + run[3] + cells[i] - run[0] + 1; n < used; n++)
                    row[n] = -__builtin_inff();
            }
            for (long i = 0; i < count; i++)
                totals[i] = weigh(scores + i * width, used, scale, weights + i * width);
            mix(weights, width, count, features, trunk, sums, 0, branch.values);
            mix(weights, width, count, features, branch, sums, 1, branch.values);
            for (long i = 0; i < count; i++)
                for (long f = 0; f < features; f += LANES)
                    store(out + (cells[i] * key_heads * group + heads[i]) * features + f,
                          *(vec *)(sums + i * features + f) * (1 / totals[i]));
        }
    }
}
