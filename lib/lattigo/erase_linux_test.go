package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
)

// copiesInMemory counts the places in this process where two words, given inverted, stand side by side.
func copiesInMemory(t *testing.T, first, second uint64) (copies int) {
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		t.Skip("this process may not read its own memory")
	}
	defer memory.Close()
	page := make([]byte, 4096)
	defer clear(page)
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/maps")))) {
		var start, end int64
		var mode string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode); err != nil || mode != "rw-p" {
			continue
		}
		for at := start; at < end; at += int64(len(page)) {
			read, _ := memory.ReadAt(page, at)
			for i := 0; i+16 <= read; i += 8 {
				if ^binary.NativeEndian.Uint64(page[i:]) == first && ^binary.NativeEndian.Uint64(page[i+8:]) == second {
					copies++
				}
			}
		}
	}
	return copies
}

func TestErasingLeavesNoCopyOfWhatMakesShares(t *testing.T) {
	p, c1 := openParties(t, 2)[0], packedUniform()
	difference := func(i int) uint64 {
		return ^((p.secret.Value.Q.Coeffs[0][i] + primes[0] - p.ownOutput.Value.Q.Coeffs[0][i]) % primes[0])
	}
	first, second := difference(100), difference(101)
	for index := range uint64(4) {
		expect(t, p.share(index, c1, make([]byte, polyBytes)), ok)
	}
	if copiesInMemory(t, first, second) == 0 {
		t.Skip("GenShare left no copy to erase")
	}
	if p.erase(false); copiesInMemory(t, first, second) != 0 {
		t.Fatal("s − s' is still in memory")
	}
}
