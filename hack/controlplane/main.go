// Command controlplane builds the test control plane if it is not cached, and prints its folder.
package main

import (
	"fmt"
	"log"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

func main() {
	dir, err := testbed.Binaries()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(dir)
}
