package main

import (
	"sync"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/multiparty"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// A scratch is what one call needs to work through a chunk, a block at a time.
type scratch struct {
	ciphertext *rlwe.Ciphertext
	plaintext  *rlwe.Plaintext
	message    digits
	draws      floodDraws
}

var scratches = sync.Pool{New: func() any {
	return &scratch{
		ciphertext: rlwe.NewCiphertext(params, 1, params.MaxLevel()),
		plaintext:  rlwe.NewPlaintext(params, params.MaxLevel()),
	}
}}

func blocksFor(values int) int {
	return (values + blockValues - 1) / blockValues
}

// encrypt writes (c0, c1) = (u·b + e0 + message, u·a + e1) for each block, under the collective key (b, a).
func encrypt[F float](p *party, values []F, scale float64, c0, c1 []byte) status {
	p.mutex.RLock()
	defer p.mutex.RUnlock()
	if refusal := p.ready(); refusal != ok {
		return refusal
	}
	blocks := blocksFor(len(values))
	if blocks == 0 || len(c0) != blocks*polyBytes || len(c1) != len(c0) {
		return wrongLength
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.ciphertext.IsNTT = false
	for b := range blocks {
		if refusal := quantise(values[b*blockValues:], scale, &s.message); refusal != ok {
			return refusal
		}
		if err := p.encryptor.EncryptZero(s.ciphertext); err != nil {
			panic(err)
		}
		addMessage(&s.message, s.ciphertext.Value[0])
		pack(s.ciphertext.Value[0], block(c0, b))
		pack(s.ciphertext.Value[1], block(c1, b))
	}
	return ok
}

// share writes (s_i − s'_i)·c1 + e + flooding noise for each block, once for each index.
func (p *party) share(index uint64, c1, out []byte) status {
	p.mutex.RLock()
	defer p.mutex.RUnlock()
	if refusal := p.ready(); refusal != ok {
		return refusal
	}
	if p.secret == nil {
		return secretErased
	}
	blocks := len(out) / polyBytes
	if refusal := check(c1, blocks); refusal != ok {
		return refusal
	}
	if _, again := p.answered.LoadOrStore(index, true); again {
		return alreadyAnswered
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.ciphertext.IsNTT = false
	protocol := must(multiparty.NewKeySwitchProtocol(params, ring.DiscreteGaussian{}))
	share := multiparty.KeySwitchShare{Value: s.plaintext.Value}
	source := freshKeystream()
	for b := range blocks {
		unpack(block(c1, b), s.ciphertext.Value[1])
		protocol.GenShare(p.secret, p.ownOutput, s.ciphertext, &share)
		flood(share.Value, source, &s.draws)
		pack(share.Value, block(out, b))
	}
	return ok
}

// decode writes the lanes of c0 + s'·c1, times step.
func (p *party) decode(c0, c1 []byte, step float64, out []float64) status {
	p.mutex.RLock()
	defer p.mutex.RUnlock()
	if refusal := p.ready(); refusal != ok {
		return refusal
	}
	blocks := blocksFor(len(out))
	for _, packed := range [][]byte{c0, c1} {
		if refusal := check(packed, blocks); refusal != ok {
			return refusal
		}
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	decryptor := rlwe.NewDecryptor(params, p.output)
	first, second, plain := s.ciphertext.Value[0], s.ciphertext.Value[1], s.plaintext.Value
	s.ciphertext.IsNTT = true
	for b := range blocks {
		// Decrypting (0, c1) and adding c0 afterwards saves transforming c0 there and back.
		first.Zero()
		unpack(block(c1, b), second)
		ringQ.NTT(second, second)
		decryptor.Decrypt(s.ciphertext, s.plaintext)
		ringQ.INTT(plain, plain)
		unpack(block(c0, b), first)
		ringQ.Add(plain, first, plain)

		// Whether a crafted sum decodes is a bit about the keys, so the first failure is the last answer.
		if !roundMessage(plain, p.parties, &s.message) || p.spoiled.Load() {
			p.spoiled.Store(true)
			return spoiled
		}
		dequantise(&s.message, step, out[b*blockValues:min(len(out), (b+1)*blockValues)])
	}
	return ok
}
