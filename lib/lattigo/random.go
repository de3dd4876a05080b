package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// A keystream is AES-256 in counter mode. Each key starts one stream only, so the nonce is zero.
type keystream struct{ stream cipher.Stream }

func newKeystream(key []byte) keystream {
	defer clear(key)
	return keystream{cipher.NewCTR(must(aes.NewCipher(key)), make([]byte, aes.BlockSize))}
}

// freshKeystream is keyed by the operating system's generator.
func freshKeystream() keystream {
	key := make([]byte, 32)
	must(rand.Read(key))
	return newKeystream(key)
}

// derivedKeystream is the same for everyone who holds the seed.
func derivedKeystream(seed, salt []byte, purpose string) keystream {
	return newKeystream(must(hkdf.Key(sha256.New, seed, salt, "reticent secagg v1 "+purpose, 32)))
}

func (k keystream) Read(out []byte) (int, error) {
	clear(out)
	k.stream.XORKeyStream(out, out)
	return len(out), nil
}

const (
	drawBytes = 10
	highBits  = floodBits + 1 - primeBits
)

type floodDraws [degree * drawBytes]byte

// flood adds noise uniform in [−2^floodBits, 2^floodBits) to every coefficient, and reduces it.
// Lattigo's Gaussian sampler cannot do this: it draws 32 bits a sample, whatever its width.
func flood(poly ring.Poly, source keystream, draws *floodDraws) {
	must(source.Read(draws[:]))
	defer clear(draws[:])
	for j, q := range primes {
		centre, wrap := q-powerOfTwo(floodBits, q), 1<<primeBits-q
		residues := (*[degree]uint64)(poly.Coeffs[j])
		for i := range residues {
			// The draw is low + 2^53 · high, from bits 0 to 52 and 56 to 79.
			draw := (*[drawBytes]byte)(draws[i*drawBytes:])
			low := binary.LittleEndian.Uint64(draw[:]) & residueMask
			high := uint64(binary.LittleEndian.Uint32(draw[drawBytes-4:]) >> (32 - highBits))
			residues[i] = fold(residues[i]+low+high*wrap+centre, q)
		}
	}
}
