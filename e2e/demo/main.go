// Demo takes a platform from version 35 to 38 with a Helm upgrade, on three real control planes.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

func main() {
	keep := flag.Bool("keep", false, "leave the clusters up until Ctrl-C")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := perform(ctx, func(t testbed.T) {
		w := play(t, os.Stdout)
		if *keep {
			w.invite(os.Stdout)
			<-ctx.Done()
		}
	})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}
