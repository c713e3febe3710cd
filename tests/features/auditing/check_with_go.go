// Checks checkpoints and proofs from stdin with the code behind Go's checksum database.
package main

import (
	"encoding/json"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func open(key, checkpoint string) (int64, tlog.Hash) {
	signed := must(note.Open([]byte(checkpoint), note.VerifierList(must(note.NewVerifier(key)))))
	lines := strings.Split(signed.Text, "\n")
	return must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
}

func main() {
	var given struct {
		Key, Earlier, Later string
		Consistency         tlog.TreeProof
		Headers             [][]byte
		Inclusions          []tlog.RecordProof
	}
	check(json.NewDecoder(os.Stdin).Decode(&given))
	oldSize, oldRoot := open(given.Key, given.Earlier)
	size, root := open(given.Key, given.Later)
	check(tlog.CheckTree(given.Consistency, size, root, oldSize, oldRoot))
	for index, header := range given.Headers {
		check(tlog.CheckRecord(given.Inclusions[index], size, root, int64(index), tlog.RecordHash(header)))
	}
	os.Stdout.WriteString(strconv.Itoa(len(given.Headers)))
}
