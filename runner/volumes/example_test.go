package volumes_test

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/volumes"
)

// This migration moves every PVC of the class standard to the class ssd.
func ExampleRebinding() {
	rebinding := &volumes.Rebinding{
		From:   "standard",
		Target: func(context.Context, *corev1.PersistentVolume) (string, error) { return "ssd", nil },
	}
	migration := runner.Migration{
		From: 4, Name: "rename-standard-class", Deferrable: true,
		Flags: rebinding.Flags, Plan: rebinding.Plan, Recover: rebinding.Recover,
	}

	flags := pflag.NewFlagSet("up", pflag.ContinueOnError)
	migration.Flags(flags)
	flags.VisitAll(func(flag *pflag.Flag) { fmt.Printf("--%s=%s\n", flag.Name, flag.DefValue) })
	// Output:
	// --declared=defer
	// --in-use=defer
}
