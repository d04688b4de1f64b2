// Command controlplane gets the test control plane if it is not there yet, says which it is, and prints its folder.
package main

import (
	"fmt"
	"log"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

func main() {
	log.SetFlags(0)
	dir, err := testbed.Binaries()
	if err != nil {
		log.Fatal(err)
	}
	versions, err := testbed.Versions(dir)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("Using %s from %s.", versions, dir)
	fmt.Println(dir)
}
