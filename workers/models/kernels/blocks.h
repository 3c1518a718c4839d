/* The two halves of a Llama block that surround its attention, for inference.
 *
 * They only chain the other kernels. A step of decoding is short, and calling each kernel from
 * Python would add a fifth to it. Long inputs go `chunk` rows at a time, to stay in the cache.
 */

typedef struct {
    const vec *packed;
    const real *bias;
} Linear;

INLINE void linear(long threads, Linear layer, const real *x, const real *residual, real *out,
                   long rows, long depth, long columns) {
    Product product = {.left = x, .packed = layer.packed, .bias = layer.bias, .residual = residual,
                       .out = out, .depth = depth, .columns = columns, .scale = 1};
    run_product(threads, &product, rows);
}

/* Computes the rotated queries and keys, and the values. The norms of the heads may be NULL.
 * `scratch` is [chunk][width].
 */
void before_attention(long threads, const real *hidden, const real *norm, const real *query_norm,
                      const real *key_norm, const real *cosines, const real *sines,
                      const vec *to_query, const real *query_bias, const vec *to_key,
                      const real *key_bias, const vec *to_value, const real *value_bias, real *query,
                      real *key, real *value, real *scratch, long chunk, long tokens, long width,
                      long heads, long key_heads, long features, double epsilon) {
    for (long first = 0; first < tokens; first += chunk) {
        long rows = MIN(chunk, tokens - first), at = first * features;
        real *q = query + at * heads, *k = key + at * key_heads, *v = value + at * key_heads;
        normalise(threads, hidden + first * width, norm, scratch, rows, width, 0, epsilon);
        linear(threads, (Linear){to_query, query_bias}, scratch, NULL, q, rows, width, heads * features);
        linear(threads, (Linear){to_key, key_bias}, scratch, NULL, k, rows, width, key_heads * features);
        linear(threads, (Linear){to_value, value_bias}, scratch, NULL, v, rows, width, key_heads * features);
        if (query_norm) normalise(threads, q, query_norm, q, rows * heads, features, 0, epsilon);
        if (key_norm) normalise(threads, k, key_norm, k, rows * key_heads, features, 0, epsilon);
        rotate(threads, q, cosines + at, sines + at, q, rows, heads, features / 2, 1);
        rotate(threads, k, cosines + at, sines + at, k, rows, key_heads, features / 2, 1);
    }
}

/* Adds the projected attention to `hidden`, and then the MLP's output. `scratch` has
 * chunk * (width + 2 * neurons) numbers.
 */
void after_attention(long threads, const real *hidden, const real *mixed, const real *norm,
                     const vec *to_output, const real *output_bias, const vec *to_gate,
                     const real *gate_bias, const vec *to_up, const real *up_bias, const vec *to_down,
                     const real *down_bias, real *out, real *scratch, long chunk, long tokens,
                     long width, long mixed_width, long neurons, double epsilon) {
    real *gate = scratch + chunk * width, *up = gate + chunk * neurons;
    for (long first = 0; first < tokens; first += chunk) {
        long rows = MIN(chunk, tokens - first);
        real *y = out + first * width;
        linear(threads, (Linear){to_output, output_bias}, mixed + first * mixed_width,
               hidden + first * width, y, rows, mixed_width, width);
        normalise(threads, y, norm, scratch, rows, width, 0, epsilon);
        linear(threads, (Linear){to_gate, gate_bias}, scratch, NULL, gate, rows, width, neurons);
        linear(threads, (Linear){to_up, up_bias}, scratch, NULL, up, rows, width, neurons);
        swiglu(threads, gate, up, gate, rows, neurons);
        linear(threads, (Linear){to_down, down_bias}, gate, y, y, rows, neurons, width);
    }
}
