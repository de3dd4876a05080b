package main

import (
	"math/big"
	"slices"
	"testing"

	"github.com/tuneinsight/lattigo/v6/ring"
)

func uniformPoly(fill byte) ring.Poly {
	return ring.NewUniformSampler(derivedKeystream(seed(fill), nil, "test"), ringQ).ReadNew()
}

// centred lifts a polynomial to integers with Lattigo's big-number code, which shares nothing with ours.
func centred(poly ring.Poly) []*big.Int {
	values := make([]*big.Int, degree)
	for i := range values {
		values[i] = new(big.Int)
	}
	ringQ.PolyToBigintCentered(poly, 1, values)
	return values
}

func TestTheModulusIsWithinTheStandardsLimit(t *testing.T) {
	if bits := ringQ.Modulus().BitLen(); bits != 212 {
		t.Fatalf("Q has %d bits; the limit for this degree is 218", bits)
	}
}

func TestResiduesOfQOrMoreAreRefusedInEveryPlace(t *testing.T) {
	packed := make([]byte, polyBytes)
	for j, q := range primes {
		for _, at := range []int{0, 1, 2, 3, 4, 5, 6, 7, degree - 1} {
			for residue, want := range map[uint64]status{q - 1: ok, q: residueTooLarge, residueMask: residueTooLarge} {
				poly := ringQ.NewPoly()
				poly.Coeffs[j][at] = residue
				pack(poly, packed)
				expect(t, check(packed, 1), want)
			}
		}
	}
}

func TestEncodingEqualsBigNumberArithmetic(t *testing.T) {
	values, message, poly := integers(blockValues), new(digits), ringQ.NewPoly()
	expect(t, quantise(values, 255, message), ok)
	addMessage(message, poly)
	for i, got := range centred(poly) {
		want := new(big.Int)
		for k := range lanes {
			lane := big.NewInt(int64(values[i*lanes+k]) * 255)
			want.Add(want, lane.Lsh(lane, uint(scaleBits+laneBits*k)))
		}
		if got.Cmp(want) != 0 {
			t.Fatalf("coefficient %d is %v, want %v", i, got, want)
		}
	}
}

func TestTheWorstNoiseRoundsOffAndMoreIsRefused(t *testing.T) {
	message, rounded := new(digits), new(digits)
	expect(t, quantise(integers(blockValues), 255, message), ok)
	for _, parties := range []int64{2, maxParties} {
		for extra, want := range map[int64]bool{1 << 31: true, 1 << 34: false} {
			for _, sign := range []int64{1, -1} {
				noise := new(big.Int).Lsh(big.NewInt(sign*parties), floodBits)
				poly := ringQ.NewPoly()
				ringQ.SetCoefficientsBigint([]*big.Int{noise.Add(noise, big.NewInt(sign*extra))}, poly)
				addMessage(message, poly)
				if roundMessage(poly, int(parties), rounded) != want || *rounded != *message {
					t.Fatalf("%d parties, noise %v: want accepted = %v", parties, noise, want)
				}
			}
		}
	}
}

func TestASharesNoiseIsUniformOver77Bits(t *testing.T) {
	p, c1 := openParties(t, 2)[0], uniformPoly(3)
	packed, share, noise := make([]byte, polyBytes), make([]byte, polyBytes), ringQ.NewPoly()
	pack(c1, packed)
	expect(t, p.share(0, packed, share), ok)
	unpack(share, noise)

	exact := ringQ.NewPoly()
	ringQ.Sub(p.secret.Value.Q, p.ownOutput.Value.Q, exact)
	ringQ.NTT(c1, c1)
	ringQ.MulCoeffsMontgomery(c1, exact, exact)
	ringQ.INTT(exact, exact)
	ringQ.Sub(noise, exact, noise)

	var ones [floodBits + 1]int
	for _, e := range centred(noise) {
		if e.Add(e, new(big.Int).Lsh(big.NewInt(1), floodBits)); e.Sign() < 0 || e.BitLen() > len(ones) {
			t.Fatal("noise beyond ±2^76")
		}
		for bit := range ones {
			ones[bit] += int(e.Bit(bit))
		}
	}
	// Each count is binomial, with σ = √8192 / 2 ≈ 45. Allow 7σ.
	if slices.Min(ones[:]) < degree/2-317 || slices.Max(ones[:]) > degree/2+317 {
		t.Fatalf("biased bits: %v", ones)
	}
}

func TestErasingZeroesTheKeys(t *testing.T) {
	p, empty := openParties(t, 2)[0], ringQ.NewPoly()
	secret, own, output := p.secret.Value.Q, p.ownOutput.Value.Q, p.output.Value.Q
	p.erase(false)
	if !secret.Equal(&empty) || !own.Equal(&empty) || output.Equal(&empty) {
		t.Fatal("erasing must zero the keys that make shares, and no other")
	}
	if p.erase(true); !output.Equal(&empty) {
		t.Fatal("closing must zero the output key")
	}
}
