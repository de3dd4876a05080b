package main

// #cgo CFLAGS: -O2
// #include "avx512.h"
import "C"

import "github.com/tuneinsight/lattigo/v6/ring"

var hasAVX512 = C.avx512_available() != 0

// Lattigo lets a ring bring its own transform, so its protocols run unchanged on the faster one.
func init() {
	if !hasAVX512 {
		return
	}
	for j, stock := range ringQ.SubRings {
		transformer := func(*ring.SubRing, int) ring.NumberTheoreticTransformer { return newTransform(stock) }
		fast := must(ring.NewSubRingWithCustomNTT(degree, stock.Modulus, transformer, 2*degree))
		fast.NTTTable, fast.Factors = stock.NTTTable, stock.Factors
		ringQ.SubRings[j] = fast
	}
	kernels.pack = func(residues *[degree]uint64, out *[limbBytes]byte) {
		C.limb_pack(words(residues[:]), octets(out))
	}
	kernels.unpack = func(in *[limbBytes]byte, residues *[degree]uint64) {
		C.limb_unpack(octets(in), words(residues[:]))
	}
	kernels.inRange = func(in *[limbBytes]byte, q uint64) bool {
		return C.limb_in_range(octets(in), C.uint64_t(q)) != 0
	}
	kernels.accumulate = func(total, term *[limbBytes]byte, q uint64) {
		C.limb_accumulate(octets(total), octets(term), C.uint64_t(q))
	}
}

// words panics on a short slice, so that C never sees one.
func words(residues []uint64) *C.uint64_t   { return (*C.uint64_t)(&(*[degree]uint64)(residues)[0]) }
func octets(in *[limbBytes]byte) *C.uint8_t { return (*C.uint8_t)(&in[0]) }

type transform struct {
	forward, backward *C.roots
	q                 C.uint64_t
}

func newTransform(stock *ring.SubRing) transform {
	table := func(montgomery []uint64) *C.roots {
		roots := new(C.roots)
		for i, root := range append([]uint64{stock.NInv}, montgomery[1:]...) {
			f := newFactor(ring.IMForm(root, stock.Modulus, stock.MRedConstant), stock.Modulus)
			roots.value[i], roots.quotient[i] = C.uint64_t(f.value), C.uint64_t(f.quotient)
		}
		return roots
	}
	return transform{table(stock.RootsForward), table(stock.RootsBackward), C.uint64_t(stock.Modulus)}
}

func (t transform) Forward(in, out []uint64)      { C.ntt_forward(words(in), words(out), t.forward, t.q) }
func (t transform) Backward(in, out []uint64)     { C.ntt_backward(words(in), words(out), t.backward, t.q) }
func (t transform) ForwardLazy(in, out []uint64)  { t.Forward(in, out) }
func (t transform) BackwardLazy(in, out []uint64) { t.Backward(in, out) }
