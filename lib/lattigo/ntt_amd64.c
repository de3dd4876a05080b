// The negacyclic transform of Lattigo's ring package, eight butterflies at a time.
#include "avx512.h"

// The late levels run on one span at a time, which stays in the first-level cache.
enum { SPAN = 2048 };

int avx512_available(void) {
	__builtin_cpu_init();
	return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
	       __builtin_cpu_supports("avx512vbmi");
}

INLINE words mul32(words a, words b) { return (words)_mm512_mul_epu32((__m512i)a, (__m512i)b); }

// In place, because some Intel cores make this instruction wait for its destination register.
INLINE words mul64(words a, words b) {
	__asm__("vpmullq %1, %0, %0" : "+v"(a) : "v"(b));
	return a;
}

// x·w mod q in [0, 4q): Shoup's method, with an estimate of the quotient that is at most 2 short.
INLINE words times(words x, words w, words quotient, uint64_t q) {
	words estimate = mul32(x >> 32, quotient >> 32) + (mul32(x >> 32, quotient) >> 32) +
	                 (mul32(x, quotient >> 32) >> 32);
	return mul64(x, w) - mul64(estimate, (words){0} + q);
}

// x mod q, as fold in encoding.go.
INLINE words fold(words x, uint64_t q) {
	const uint64_t top = 1ULL << PRIME_BITS;
	return reduce_once(mul32(x >> PRIME_BITS, (words){0} + (top - q)) + (x & (top - 1)), q);
}

// Forward, values grow by 4q a level, far from 2^64 after 13. Backward, they stay under 4q.
INLINE void butterfly(int forward, words *x, words *y, words w, words quotient, uint64_t q) {
	words u = *x, v = *y;
	if (forward) {
		v = times(v, w, quotient, q);
		*x = u + v;
		*y = u + 4 * q - v;
	} else {
		*x = reduce_once(u + v, 4 * q);
		*y = times(u + 4 * q - v, w, quotient, q);
	}
}

// One level over `count` values from `start`, pairing those that are `gap` ≥ 8 apart.
INLINE void wide_level(int forward, const uint64_t *in, uint64_t *out, int start, int count, int gap,
                       const roots *table, uint64_t q) {
	for (int at = start, root = (DEGREE + start) / (2 * gap); at < start + count; at += 2 * gap, root++) {
		words w = (words){0} + table->value[root], quotient = (words){0} + table->quotient[root];
		for (int i = at; i < at + gap; i += 8) {
			words x = *(words *)(in + i), y = *(words *)(in + i + gap);
			butterfly(forward, &x, &y, w, quotient, q);
			*(words *)(out + i) = x, *(words *)(out + i + gap) = y;
		}
	}
}

INLINE words pick(words a, words b, words index) {
	return (words)_mm512_permutex2var_epi64((__m512i)a, (__m512i)index, (__m512i)b);
}

// One level over a span, for a gap of 1, 2 or 4: the pairs share a register, so are shuffled apart and back.
INLINE void narrow_level(int forward, const uint64_t *in, uint64_t *out, int start, unsigned gap,
                         const roots *table, uint64_t q) {
	const words lane = {0, 1, 2, 3, 4, 5, 6, 7};
	const words apart = lane / gap * 2 * gap + lane % gap;
	const words back = lane / (2 * gap) * gap + lane % gap + lane / gap % 2 * 8;
	for (unsigned at = start; at < start + SPAN; at += 16) {
		unsigned root = (DEGREE + at) / (2 * gap);
		words a = *(words *)(in + at), b = *(words *)(in + at + 8);
		words w = *(words *)(table->value + root), quotient = *(words *)(table->quotient + root);
		words x = pick(a, b, apart), y = pick(a, b, apart + gap);
		butterfly(forward, &x, &y, pick(w, w, lane / gap), pick(quotient, quotient, lane / gap), q);
		if (forward && gap == 1) x = fold(x, q), y = fold(y, q);
		*(words *)(out + at) = pick(x, y, back), *(words *)(out + at + 8) = pick(x, y, back + 4);
	}
}

AVX512 void ntt_forward(const uint64_t *in, uint64_t *out, const roots *table, uint64_t q) {
	for (int gap = DEGREE / 2; gap >= SPAN; gap /= 2, in = out) wide_level(1, in, out, 0, DEGREE, gap, table, q);
	for (int start = 0; start < DEGREE; start += SPAN) {
		for (int gap = SPAN / 2; gap >= 8; gap /= 2) wide_level(1, out, out, start, SPAN, gap, table, q);
		narrow_level(1, out, out, start, 4, table, q);
		narrow_level(1, out, out, start, 2, table, q);
		narrow_level(1, out, out, start, 1, table, q);
	}
}

// Takes values under 4q.
AVX512 void ntt_backward(const uint64_t *in, uint64_t *out, const roots *table, uint64_t q) {
	for (int start = 0; start < DEGREE; start += SPAN) {
		narrow_level(0, in, out, start, 1, table, q);
		narrow_level(0, out, out, start, 2, table, q);
		narrow_level(0, out, out, start, 4, table, q);
		for (int gap = 8; gap < SPAN; gap *= 2) wide_level(0, out, out, start, SPAN, gap, table, q);
	}
	for (int gap = SPAN; gap < DEGREE; gap *= 2) wide_level(0, out, out, 0, DEGREE, gap, table, q);
	words w = (words){0} + table->value[0], quotient = (words){0} + table->quotient[0];
	for (words *x = (words *)out; x < (words *)(out + DEGREE); x++)
		*x = reduce_once(reduce_once(times(*x, w, quotient, q), 2 * q), q);
}
