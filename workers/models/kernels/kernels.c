/* Optional CPU kernels for language models. library.py compiles this file on first use. */
#include "vectors.h"

#include "attention.h"
#include "layers.h"
#include "products.h"

#include "blocks.h"
