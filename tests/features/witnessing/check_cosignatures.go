// Checks a cosigned checkpoint from stdin, and that a later one extends it, with the code behind Go's checksum
// database. It prints the size and the time that the witness vouches for.
package main

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// witness verifies signatures as c2sp.org/tlog-cosignature defines them.
type witness struct {
	name    string
	typeKey []byte
	time    uint64
}

func (w *witness) Name() string { return w.name }

func (w *witness) KeyHash() uint32 {
	sum := sha256.Sum256(append([]byte(w.name+"\n\x04"), w.typeKey[1:]...))
	return binary.BigEndian.Uint32(sum[:])
}

func (w *witness) Verify(text, signature []byte) bool {
	if len(signature) != 8+ed25519.SignatureSize {
		return false
	}
	w.time = binary.BigEndian.Uint64(signature)
	return ed25519.Verify(w.typeKey[1:], []byte(fmt.Sprintf("cosignature/v1\ntime %d\n%s", w.time, text)), signature[8:])
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func open(checkpoint string, verifiers ...note.Verifier) (int64, tlog.Hash) {
	signed := must(note.Open([]byte(checkpoint), note.VerifierList(verifiers...)))
	if len(signed.Sigs) != len(verifiers) {
		log.Fatal("a signature is missing")
	}
	lines := strings.Split(signed.Text, "\n")
	return must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
}

func main() {
	var given struct {
		Key, Witness, Checkpoint, Later string
		Hashes                          tlog.TreeProof
	}
	must(0, json.NewDecoder(os.Stdin).Decode(&given))
	parts := strings.SplitN(given.Witness, "+", 3)
	w := &witness{name: parts[0], typeKey: must(base64.StdEncoding.DecodeString(parts[2]))}
	if w.typeKey[0] != 4 || parts[1] != fmt.Sprintf("%08x", w.KeyHash()) {
		log.Fatal("not a cosigner's key")
	}
	logKey := must(note.NewVerifier(given.Key))
	oldSize, oldRoot := open(given.Checkpoint, logKey, w)
	size, root := open(given.Later, logKey)
	must(0, tlog.CheckTree(given.Hashes, size, root, oldSize, oldRoot))
	fmt.Print(oldSize, w.time)
}
