// Demo shows two Helm upgrades on real control planes: released Cozystack's from 34 to 56, and then one from 35 to 38
// that moves two tenant clusters to new storage classes.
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
		upgraded := upgradeCozystack(t, os.Stdout)
		w := moveStorageClasses(t, os.Stdout)
		if *keep {
			w.invite(os.Stdout)
			fmt.Printf("\nThe upgraded Cozystack:\n\n  %s history --kubeconfig %s\n", w.node.Program(), upgraded.Kubeconfig)
			<-ctx.Done()
		}
	})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}
