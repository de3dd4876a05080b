// AVX-512 twins of Lattigo's transform and of wire.go. Each works on one limb of fixed length, and no
// branch or address depends on the data. avx512_amd64_test.go holds them to the portable code, bit for bit.
#include <immintrin.h>
#include <stdint.h>

enum { DEGREE = 8192, PRIME_BITS = 53 };

// Roots of unity in Lattigo's order, each with its Shoup quotient. Entry 0, unused there, is 1/DEGREE.
typedef struct {
	uint64_t value[DEGREE], quotient[DEGREE];
} roots;

int avx512_available(void);

#define AVX512 __attribute__((target("avx512f,avx512dq,avx512bw,avx512vbmi")))
#define INLINE static inline __attribute__((always_inline)) AVX512

typedef uint64_t words __attribute__((vector_size(64), aligned(8), may_alias));

// x − m where that is not negative, else x.
INLINE words reduce_once(words x, uint64_t m) { return (words)_mm512_min_epu64((__m512i)x, (__m512i)(x - m)); }

void ntt_forward(const uint64_t *in, uint64_t *out, const roots *table, uint64_t q);
void ntt_backward(const uint64_t *in, uint64_t *out, const roots *table, uint64_t q);
void limb_pack(const uint64_t *residues, uint8_t *out);
void limb_unpack(const uint8_t *in, uint64_t *residues);
int limb_in_range(const uint8_t *in, uint64_t q);
void limb_accumulate(uint8_t *total, const uint8_t *term, uint64_t q);
