/* The small steps of a transformer, each in one pass, on contiguous [row][feature] matrices. */

#define EACH_ROW                                                                    \
    _Pragma("omp parallel for num_threads(threads) if (rows * features > 1 << 13)") \
    for (long row = 0; row < rows; row++)
#define EACH_VECTOR for (long f = 0, at = row * features; f < features; f += LANES, at += LANES)
#define GET(from) load_some(from, features - f)
#define PUT(to, x) store_some(to, x, features - f)

INLINE float inverse_rms(const real *x, long row, long features, float epsilon) {
    vec squares = splat(0);
    EACH_VECTOR squares += GET(x + at) * GET(x + at);
    return 1 / __builtin_sqrtf(total(squares) / features + epsilon);
}

/* RMS normalisation, times `offset + weight`. */
void normalise(long threads, const real *x, const real *weight, real *out, long rows, long features,
               double offset, double epsilon) {
    EACH_ROW {
        float inverse = inverse_rms(x, row, features, epsilon);
        EACH_VECTOR PUT(out + at, GET(x + at) * inverse * (GET(weight + f) + (float)offset));
    }
}

void normalise_backward(long threads, const real *x, const real *weight, const real *gradient,
                        real *out, long rows, long features, double offset, double epsilon) {
    EACH_ROW {
        float inverse = inverse_rms(x, row, features, epsilon);
        vec along = splat(0);
        EACH_VECTOR along += GET(gradient + at) * (GET(weight + f) + (float)offset) * GET(x + at);
        float share = total(along) * inverse * inverse / features;
        EACH_VECTOR {
            vec scaled = GET(gradient + at) * (GET(weight + f) + (float)offset);
            PUT(out + at, (scaled - GET(x + at) * share) * inverse);
        }
    }
}

/* silu(gate) * up. */
void swiglu(long threads, const real *gate, const real *up, real *out, long rows, long features) {
    EACH_ROW EACH_VECTOR {
        vec g = GET(gate + at);
        PUT(out + at, g * GET(up + at) / (1 + exponential(-g)));
    }
}

void swiglu_backward(long threads, const real *gate, const real *up, const real *gradient,
                     real *gate_gradient, real *up_gradient, long rows, long features) {
    EACH_ROW EACH_VECTOR {
        vec g = GET(gate + at), sigmoid = 1 / (1 + exponential(-g)), given = GET(gradient + at);
        PUT(up_gradient + at, given * g * sigmoid);
        PUT(gate_gradient + at, given * GET(up + at) * sigmoid * (1 + g * (1 - sigmoid)));
    }
}

/* Rotary embeddings of [row][head][2 * features]. `cosines` and `sines` are [row][2 * features],
 * with two equal halves. A `direction` of -1 rotates back, which is the backward pass.
 */
void rotate(long threads, const real *x, const real *cosines, const real *sines, real *out,
            long rows, long heads, long features, double direction) {
#pragma omp parallel for num_threads(threads) if (rows * heads * features > 1 << 12)
    for (long row = 0; row < rows; row++)
        for (long f = 0; f < features; f += LANES) {
            vec cosine = GET(cosines + 2 * row * features + f);
            vec sine = GET(sines + 2 * row * features + f) * (float)direction;
            for (long head = 0; head < heads; head++) {
                long at = 2 * (row * heads + head) * features + f;
                vec first = GET(x + at), second = GET(x + at + features);
                PUT(out + at, first * cosine - second * sine);
                PUT(out + at + features, second * cosine + first * sine);
            }
        }
}
