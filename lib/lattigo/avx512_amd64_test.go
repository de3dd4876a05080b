package main

import (
	"slices"
	"testing"
)

func TestTheFastTransformEqualsLattigos(t *testing.T) {
	if !hasAVX512 {
		t.Skip("this processor has no AVX-512")
	}
	for j, stock := range newParameters().RingQ().SubRings {
		// Lattigo's lazy products hand over values up to 2q − 1.
		inputs := [][]uint64{make([]uint64, degree), slices.Repeat([]uint64{2*stock.Modulus - 1}, degree)}
		for fill := range byte(20) {
			inputs = append(inputs, uniformPoly(fill).Coeffs[j])
		}
		for _, in := range inputs {
			want, got := make([]uint64, degree), make([]uint64, degree)
			stock.NTT(in, want)
			ringQ.SubRings[j].NTT(in, got)
			if !slices.Equal(got, want) {
				t.Fatal("the forward transforms differ")
			}
			stock.INTT(in, want)
			copy(got, in)
			ringQ.SubRings[j].INTT(got, got)
			if !slices.Equal(got, want) {
				t.Fatal("the backward transforms differ")
			}
		}
	}
}

func TestTheFastPackingEqualsThePortable(t *testing.T) {
	if !hasAVX512 {
		t.Skip("this processor has no AVX-512")
	}
	for j, q := range primes {
		residues := (*[degree]uint64)(uniformPoly(1).Coeffs[j])
		residues[0], residues[degree-1] = 0, q-1
		var want, got, term [limbBytes]byte
		var fast, portable [degree]uint64
		packLimb(residues, &want)
		kernels.pack(residues, &got)
		kernels.unpack(&want, &fast)
		unpackLimb(&want, &portable)
		if got != want || fast != *residues || portable != *residues {
			t.Fatal("packing differs")
		}
		packLimb((*[degree]uint64)(uniformPoly(2).Coeffs[j]), &term)
		accumulateLimb(&want, &term, q)
		kernels.accumulate(&got, &term, q)
		if got != want {
			t.Fatal("the sums differ")
		}
	}
}
