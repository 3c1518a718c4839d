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

/* A run is consecutive cells of one row. The query heads that share a key head count as further
 * queries of the run, and a block is up to ROWS of those queries.
 */
typedef struct {
    long cell, cells, row, position;
} Run;

typedef struct {
    long count, cells[ROWS], heads[ROWS];
    long seen[ROWS]; /* how much of the branch each query sees */
} Block;

INLINE Block block_of(Run run, long first, long key_head, long group) {
    Block block = {MIN(ROWS, run.cells * group - first)};
    for (long i = 0; i < block.count; i++) {
        block.cells[i] = run.cell + (first + i) / group;
        block.heads[i] = key_head * group + (first + i) % group;
        block.seen[i] = run.position + (first + i) / group + 1;
    }
    return block;
}

INLINE void gather(const Block *block, const real *from, long stride, long head_stride,
                   long features, real *to) {
    for (long i = 0; i < block->count; i++)
        for (long f = 0; f < features; f += LANES)
            memcpy(to + i * features + f, from + block->cells[i] * stride + block->heads[i] * head_stride + f,
                   LANES * sizeof(real));
}

/* Replaces one query's scores with exp(scale * (score - largest score)), or with 0 where the query
 * sees nothing, up to `used`. It also writes them to `weights`, and returns their sum.
 */
INLINE float weigh(float *scores, Span trunk, Span branch, long seen, long used, float scale,
                   real *weights) {
    for (long n = trunk.length; n < branch.first_score; n++) scores[n] = -__builtin_inff();
    for (long n = branch.first_score + seen; n < used; n++) scores[n] = -__builtin_inff();
    vec most = splat(-__builtin_inff()), sum = splat(0);
    for (long n = 0; n < used; n += LANES) most = AVX(max_ps)(most, *(vec *)(scores + n));
    most = splat(largest(most));
    for (long n = 0; n < used; n += LANES) {
        vec weight = *(vec *)(scores + n) = exponential((*(vec *)(scores + n) - most) * scale);
        store(weights + n, weight);
        sum += weight;
    }
    return total(sum);
}

/* `out` is [cell][head][feature]. `scratch` has 2 * ROWS * (width + features) floats for each
 * thread, where `width` is the two capacities together.
 */
void attend(long threads, const real *query, long query_stride, long query_head_stride, real *out,
            const Run *runs, long run_count, const real *trunk_keys, const real *trunk_values,
            const real *keys, const real *values, long trunk_length, long trunk_capacity,
            long key_heads, long rows, long capacity, long features, long group, float *scratch,
            double scale) {
    long width = trunk_capacity + capacity;
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4)
    for (long job = 0; job < key_heads * run_count; job++) {
        float *scores = scratch + omp_get_thread_num() * 2 * ROWS * (width + features);
        float *sums = scores + ROWS * width, totals[ROWS];
        real *queries = (real *)(sums + ROWS * features), *weights = queries + ROWS * features;
        Run run = runs[job % run_count];
        long head = job / run_count, shared = head * trunk_capacity * features;
        long own = (head * rows + run.row) * capacity * features;
        Span trunk = {trunk_keys + shared, trunk_values + shared, trunk_length, 0};
        for (long first = 0; first < run.cells * group; first += ROWS) {
            Block b = block_of(run, first, head, group);
            Span branch = {keys + own, values + own, b.seen[b.count - 1], trunk_capacity};
            long used = trunk_capacity + CEIL(branch.length, LANES) * LANES;
            gather(&b, query, query_stride, query_head_stride, features, queries);
            score(queries, b.count, features, trunk, scores, width, branch.keys);
            score(queries, b.count, features, branch, scores, width, branch.values);
            for (long i = 0; i < b.count; i++)
                totals[i] = weigh(scores + i * width, trunk, branch, b.seen[i], used, scale, weights + i * width);
            mix(weights, width, b.count, features, trunk, sums, 0, branch.values);
            mix(weights, width, b.count, features, branch, sums, 1, branch.values);
            for (long i = 0; i < b.count; i++)
                for (long f = 0; f < features; f += LANES)
                    store(out + (b.cells[i] * key_heads * group + b.heads[i]) * features + f,
                          *(vec *)(sums + i * features + f) * (1 / totals[i]));
        }
    }
}

/* The gradients of keys and values are summed over this many queries at a time. */
#define CHUNK (8 * ROWS)

/* sums[key] += the sum over a chunk of by_key[key][query] * states[query], where `states` are
 * ordered as values are.
 */
static void add_by_key(const real *by_key, const real *states, long keys, long features, float *sums,
                       long stride) {
    long vectors = features / LANES;
    for (long key = 0; key < keys; key += ROWS)
        for (long v = 0; v < vectors; v += VECTORS) {
            Tile t = {by_key + key * CHUNK, CHUNK, (const vec *)states + v, vectors, 1, CHUNK / PAIR,
                      sums + key * stride + v * LANES, stride, 1, (const char *)states, 0};
            tile(&t, MIN(ROWS, keys - key), MIN(VECTORS, vectors - v));
        }
}

/* The backward pass, which computes the attention weights again. `stores` points to the trunk's
 * keys and values, the branches', and then the same four with keys and values exchanged. `query`
 * and both its gradients are contiguous. Each run adds to its own part of `key_value_gradients`,
 * which is [run][width][key or value][key head][feature], so that no two threads share a sum.
 * `scratch` has (3 * ROWS + 2 * CHUNK) * (width + features) floats for each thread.
 */
void attend_backward(long threads, const real *query, const real *gradient, real *query_gradient,
                     float *key_value_gradients, const Run *runs, long run_count,
                     const real *const *stores, long trunk_length, long trunk_capacity,
                     long key_heads, long rows, long capacity, long features, long group,
                     float *scratch, double scale) {
    long width = trunk_capacity + capacity, stride = key_heads * group * features;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (long job = 0; job < key_heads * run_count; job++) {
        float *scores = scratch + omp_get_thread_num() * (3 * ROWS + 2 * CHUNK) * (width + features);
        float *effects = scores + ROWS * width, *sums = effects + ROWS * width;
        real *queries = (real *)(sums + ROWS * features), *gradients = queries + ROWS * features;
        real *slopes = gradients + ROWS * features; /* the gradients of the scores */
        real *chunk_queries = slopes + ROWS * width, *chunk_gradients = chunk_queries + CHUNK * features;
        real *weights_by_key = chunk_gradients + CHUNK * features, *slopes_by_key = weights_by_key + CHUNK * width;
        Run run = runs[job / key_heads];
        long head = job % key_heads, shared = head * trunk_capacity * features;
        long own = (head * rows + run.row) * capacity * features;
        float *by_key = key_value_gradients + (job / key_heads * width * 2 * key_heads + head) * features;
        for (long chunk = 0; chunk < run.cells * group; chunk += CHUNK) {
            long used = 0;
            memset(chunk_queries, 0, 2 * CHUNK * (features + width) * sizeof(real));
            for (long first = chunk; first < MIN(chunk + CHUNK, run.cells * group); first += ROWS) {
                Block b = block_of(run, first, head, group);
                long seen = b.seen[b.count - 1];
                Span trunk = {stores[0] + shared, stores[1] + shared, trunk_length, 0};
                Span branch = {stores[2] + own, stores[3] + own, seen, trunk_capacity};
                Span trunk_exchanged = {stores[4] + shared, stores[5] + shared, trunk_capacity, 0};
                Span branch_exchanged = {stores[6] + own, stores[7] + own, seen, trunk_capacity};
                used = trunk_capacity + CEIL(seen, LANES) * LANES;
                gather(&b, query, stride, features, features, queries);
                gather(&b, gradient, stride, features, features, gradients);
                score(queries, b.count, features, trunk, scores, width, queries);
                score(queries, b.count, features, branch, scores, width, queries);
                score(gradients, b.count, features, trunk_exchanged, effects, width, queries);
                score(gradients, b.count, features, branch_exchanged, effects, width, queries);
                for (long i = 0, q = first - chunk; i < b.count; i++, q++) {
                    vec *weight = (vec *)(scores + i * width), *effect = (vec *)(effects + i * width);
                    real *slope = slopes + i * width, rounded[LANES];
                    float inverse = 1 / weigh(scores + i * width, trunk, branch, b.seen[i], used, scale, slope);
                    vec mean = splat(0);
                    for (long v = 0; v < used / LANES; v++) mean += weight[v] * effect[v];
                    mean = splat(total(mean) * inverse);
                    for (long v = 0, n = 0; n < used; v++) {
                        store(rounded, weight[v] * inverse);
                        store(slope + n, weight[v] * inverse * (effect[v] - mean) * (float)scale);
                        UNROLL for (long lane = 0; lane < LANES; lane++, n++)
                            weights_by_key[n * CHUNK + q] = rounded[lane], slopes_by_key[n * CHUNK + q] = slope[n];
                    }
                    for (long f = 0, at = (q - q % PAIR) * features + q % PAIR; f < features; f++, at += PAIR)
                        chunk_queries[at] = queries[i * features + f], chunk_gradients[at] = gradients[i * features + f];
                }
                mix(slopes, width, b.count, features, trunk_exchanged, sums, 0, queries);
                mix(slopes, width, b.count, features, branch_exchanged, sums, 1, queries);
                for (long i = 0; i < b.count; i++)
                    for (long f = 0; f < features; f += LANES)
                        store(query_gradient + b.cells[i] * stride + b.heads[i] * features + f,
                              *(vec *)(sums + i * features + f));
            }
            long key_stride = 2 * key_heads * features;
            add_by_key(slopes_by_key, chunk_queries, used, features, by_key, key_stride);
            add_by_key(weights_by_key, chunk_gradients, used, features, by_key + key_heads * features, key_stride);
        }
    }
}
