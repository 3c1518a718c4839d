/* Matrix products. The right-hand matrix is packed as [panel][word][column of the panel]. */

/* A block of the left matrix and one of a panel stay in the second-level cache together. */
#define BLOCK_TILES 24
#define BLOCK_WORDS 768

long panel_width(void) { return PANEL; }

/* Packs `matrix`, which is [depth][columns] with any strides, and pads it with zeros. */
void pack(long threads, const real *matrix, long depth_stride, long column_stride, long depth,
          long columns, real *packed) {
    long words = CEIL(depth, PAIR);
#pragma omp parallel for num_threads(threads) if (depth * columns > 1 << 16)
    for (long first = 0; first < columns; first += PANEL) {
        long width = MIN(PANEL, columns - first);
        for (long w = 0; w < words; w++) {
            real *restrict to = packed + (first * words + w * PANEL) * PAIR;
            const real *restrict from = matrix + w * PAIR * depth_stride + first * column_stride;
            long height = MIN(PAIR, depth - w * PAIR);
            if (height < PAIR || width < PANEL) {
                memset(to, 0, PANEL * sizeof(word));
                for (long c = 0; c < width; c++)
                    for (long p = 0; p < height; p++)
                        to[c * PAIR + p] = from[p * depth_stride + c * column_stride];
            } else if (column_stride == 1) { /* apart, so that the compiler vectorises it */
                for (long c = 0; c < PANEL; c++)
                    UNROLL for (long p = 0; p < PAIR; p++) to[c * PAIR + p] = from[p * depth_stride + c];
            } else {
                for (long c = 0; c < PANEL; c++)
                    UNROLL for (long p = 0; p < PAIR; p++)
                        to[c * PAIR + p] = from[p * depth_stride + c * column_stride];
            }
        }
    }
}

typedef struct {
    const real *left, *second_left, *bias;
    const vec *packed, *second_packed;
    real *out;
    long depth, second_depth, columns;
    float scale;
    const real *residual; /* NULL, or a matrix like `out` that is added to it */
} Product;

/* Writes a tile's sums to the output, from row `top` and column `first` on. */
INLINE void finish(const Product *product, const float *sums, long top, long rows, long first, long width) {
    const Product p = *product; /* a copy stays in registers */
    for (long i = 0, at = top * p.columns + first; i < rows; i++, at += p.columns)
        UNROLL for (long c = 0; c < width; c += LANES) {
            vec y = *(const vec *)(sums + i * PANEL + c) * p.scale;
            if (p.bias) y += load_some(p.bias + first + c, width - c);
            if (p.residual) y += load_some(p.residual + at + c, width - c);
            store_some(p.out + at + c, y, width - c);
        }
}

/* Computes the rows from `top` to `bottom` of one panel's columns. */
static void multiply_panel(const Product *p, long panel, long top, long bottom) {
    _Alignas(64) float sums[BLOCK_TILES * ROWS][PANEL];
    long words = p->depth / PAIR, first = panel * PANEL, tiles = CEIL(bottom - top, ROWS);
    long width = MIN(PANEL, p->columns - first), vectors = CEIL(width, LANES);
    for (long w = 0; !w || w < words; w += BLOCK_WORDS) { /* a depth of 0 still writes the output */
        Tile t = {.left_stride = p->depth, .right = p->packed + (panel * words + w) * VECTORS,
                  .word_stride = VECTORS, .vector_stride = 1, .words = MIN(BLOCK_WORDS, words - w),
                  .sums_stride = PANEL, .adds = w > 0};
        /* The tiles fetch the next weights between them, so that decoding never waits for memory. */
        t.ahead = (const char *)(t.right + t.words * VECTORS);
        t.ahead_stride = MIN(64, CEIL(PANEL * 4, tiles));
        for (long row = top; row < bottom; row += ROWS, t.ahead += t.words * t.ahead_stride) {
            t.left = p->left + row * p->depth + w * PAIR;
            t.sums = sums[words > BLOCK_WORDS ? row - top : 0];
            for (long i = 0, at = row * p->columns + first; i < ROWS; i++, at += p->columns)
                for (long c = 0; c < PANEL; c += 64 / sizeof(real)) {
                    __builtin_prefetch(p->out + at + c, 1);
                    if (p->residual) __builtin_prefetch(p->residual + at + c);
                }
            tile(&t, MIN(ROWS, bottom - row), vectors);
            if (w + t.words < words) continue;
            if (p->second_depth) {
                long more = p->second_depth / PAIR;
                Tile second = {p->second_left + row * p->second_depth, p->second_depth,
                               p->second_packed + panel * more * VECTORS, VECTORS, 1, more, t.sums,
                               PANEL, 1, t.ahead, 0};
                tile(&second, MIN(ROWS, bottom - row), vectors);
            }
            if (width == PANEL) finish(p, t.sums, row, MIN(ROWS, bottom - row), first, PANEL);
            else finish(p, t.sums, row, MIN(ROWS, bottom - row), first, width);
        }
    }
}

/* Tiles are counted by block of rows, then by panel, and each thread has an equal run of them. A
 * thread that is done helps the others, since the cores of a shared machine differ in speed.
 */
static void run_product(long threads, const Product *product, long rows) {
    if (!rows) return;
    long tiles = CEIL(rows, ROWS), height = CEIL(tiles, CEIL(tiles, BLOCK_TILES));
    long panels = CEIL(product->columns, PANEL), count = tiles * panels;
    struct { _Alignas(64) long next; long end; } runs[threads];
    for (long n = 0; n < threads; n++) runs[n].next = count * n / threads, runs[n].end = count * (n + 1) / threads;
#pragma omp parallel num_threads(threads) if (rows * product->depth * product->columns > 1 << 16)
    for (long turn = 0; turn < threads; turn++) {
        long n = (omp_get_thread_num() + turn) % threads, at;
        while ((at = __atomic_load_n(&runs[n].next, __ATOMIC_RELAXED)) < runs[n].end) {
            long top = at / (height * panels) * height, block_height = MIN(height, tiles - top);
            long panel = (at - top * panels) / block_height, from = (at - top * panels) % block_height;
            long taken = MIN(block_height - from, runs[n].end - at);
            if (__sync_bool_compare_and_swap(&runs[n].next, at, at + taken))
                multiply_panel(product, panel, (top + from) * ROWS, MIN(rows, (top + from + taken) * ROWS));
        }
    }
}

/* out = scale * (left @ packed + second_left @ second_packed) + bias. The second product, which is
 * LoRA's update, may have a depth of 0, and the bias may be NULL.
 */
void multiply(long threads, const real *left, const vec *packed, long depth, const real *second_left,
              const vec *second_packed, long second_depth, const real *bias, real *out, long rows,
              long columns, double scale) {
    Product product = {left, second_left, bias, packed, second_packed, out, depth, second_depth, columns, scale};
    run_product(threads, &product, rows);
}
