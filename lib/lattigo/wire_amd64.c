// wire.go, a group of eight residues to a register. Masked loads and stores touch the group's 53 bytes only.
#include "avx512.h"

enum { GROUPS = DEGREE / 8, GROUP_BYTES = PRIME_BITS };
static const __mmask64 GROUP = (1ULL << GROUP_BYTES) - 1;

// Residue k starts at bit 53k: in byte FIRST[k], at bit SHIFT[k].
static const words FIRST = {0, 6, 13, 19, 26, 33, 39, 46}, SHIFT = {0, 5, 2, 7, 4, 1, 6, 3};

INLINE words read_group(const uint8_t *in) {
	words bytes = FIRST * 0x0101010101010101 + 0x0706050403020100;
	words spread = (words)_mm512_permutexvar_epi8((__m512i)bytes, _mm512_maskz_loadu_epi8(GROUP, in));
	return spread >> SHIFT & ((1ULL << PRIME_BITS) - 1);
}

// Where each output byte comes from. Neighbours share bytes, so even and odd residues move separately.
typedef struct {
	uint8_t source[2][64];
	__mmask64 used[2];
} layout;

INLINE layout new_layout(void) {
	layout l = {0};
	for (int k = 0; k < 8; k++) {
		l.used[k % 2] |= 0xFFULL << FIRST[k];
		for (int byte = 0; byte < 8; byte++) l.source[k % 2][FIRST[k] + byte] = 8 * k + byte;
	}
	return l;
}

INLINE void write_group(const layout *l, words residues, uint8_t *out) {
	__m512i shifted = (__m512i)(residues << SHIFT);
	__m512i even = _mm512_maskz_permutexvar_epi8(l->used[0], _mm512_loadu_si512(l->source[0]), shifted);
	__m512i odd = _mm512_maskz_permutexvar_epi8(l->used[1], _mm512_loadu_si512(l->source[1]), shifted);
	_mm512_mask_storeu_epi8(out, GROUP, even | odd);
}

AVX512 void limb_pack(const uint64_t *residues, uint8_t *out) {
	layout l = new_layout();
	for (int g = 0; g < GROUPS; g++) write_group(&l, ((words *)residues)[g], out + g * GROUP_BYTES);
}

AVX512 void limb_unpack(const uint8_t *in, uint64_t *residues) {
	for (int g = 0; g < GROUPS; g++) ((words *)residues)[g] = read_group(in + g * GROUP_BYTES);
}

AVX512 int limb_in_range(const uint8_t *in, uint64_t q) {
	__m512i largest = _mm512_setzero_si512();
	for (int g = 0; g < GROUPS; g++) largest = _mm512_max_epu64(largest, (__m512i)read_group(in + g * GROUP_BYTES));
	return _mm512_reduce_max_epu64(largest) < q;
}

AVX512 void limb_accumulate(uint8_t *total, const uint8_t *term, uint64_t q) {
	layout l = new_layout();
	// Each group is read before the one ahead of it is written, or the load would wait on that store.
	words next = read_group(total);
	for (int g = 0; g < GROUPS; g++, total += GROUP_BYTES, term += GROUP_BYTES) {
		words sum = reduce_once(next + read_group(term), q);
		if (g + 1 < GROUPS) next = read_group(total + GROUP_BYTES);
		write_group(&l, sum, total);
	}
}
