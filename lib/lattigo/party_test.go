package main

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func expect(t testing.TB, got, want status) {
	t.Helper()
	if got != want {
		t.Fatalf("status %d, want %d", got, want)
	}
}

func seed(fill byte) []byte { return bytes.Repeat([]byte{fill}, seedBytes) }

func openParties(t testing.TB, count int) (parties []*party) {
	var keyShares []byte
	for range count {
		p, result := newParty(seed(1))
		expect(t, result, ok)
		parties, keyShares = append(parties, p), append(keyShares, p.keyShare...)
	}
	for position, p := range parties {
		expect(t, p.open(keyShares, seed(2), position), ok)
	}
	return parties
}

// switchedSum has every party encrypt the same values, and returns their sum under the output key.
func switchedSum(t testing.TB, parties []*party, index uint64, values []float32) (c0, c1 []byte) {
	blocks := blocksFor(len(values))
	buffer := func() []byte { return make([]byte, blocks*polyBytes) }
	c0, c1, first, second := buffer(), buffer(), buffer(), buffer()
	add := func(total, term []byte) {
		expect(t, check(term, blocks), ok)
		accumulate(total, term)
	}
	for _, p := range parties {
		expect(t, encrypt(p, values, 1, first, second), ok)
		add(c0, first)
		add(c1, second)
	}
	for _, p := range parties {
		expect(t, p.share(index, c1, first), ok)
		add(c0, first)
	}
	return c0, c1
}

func integers(count int) []float32 {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, count)
	for i := range values {
		values[i] = float32(random.Int32N(1<<24) - 1<<23)
	}
	return values
}

func TestEveryPartyDecodesTheExactSum(t *testing.T) {
	parties, values := openParties(t, 3), integers(blockValues+3)
	c0, c1 := switchedSum(t, parties, 0, values)
	for _, p := range parties {
		sum := make([]float64, len(values))
		expect(t, p.decode(c0, c1, 1, sum), ok)
		for i := range sum {
			if sum[i] != 3*float64(values[i]) {
				t.Fatalf("value %d is %v, want 3 × %v", i, sum[i], values[i])
			}
		}
	}
}

func BenchmarkChunkOfThreeParties(b *testing.B) {
	parties, values := openParties(b, 3), integers(8*blockValues)
	sum := make([]float64, len(values))
	for index := uint64(0); b.Loop(); index++ {
		c0, c1 := switchedSum(b, parties, index, values)
		for _, p := range parties {
			expect(b, p.decode(c0, c1, 1, sum), ok)
		}
	}
}
