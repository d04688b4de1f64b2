package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const inTenants = "tenants"

// inFlags lets a command run in every tenant. Call it once the command has its RunE.
func (a *app) inFlags(cmd *cobra.Command) {
	choice{
		name: "in", usage: "work in this cluster, or in each of its tenant clusters", words: []string{"cluster", inTenants},
	}.addTo(cmd, cmd.Flags(), &a.in)
	forTenants := pflag.NewFlagSet(inTenants, pflag.ContinueOnError)
	a.tenants.Flags(forTenants)
	cmd.Flags().AddFlagSet(forTenants)

	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		// Someone who names tenants and forgets --in must not find the management cluster changed instead.
		forTenants.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && !a.inTenants() {
				err = usagef("--%s needs --in=tenants", flag.Name)
			}
		})
		if err != nil {
			return err
		}
		a.tenants.BrakeConfigMap = a.ConfigMap + "-tenants"
		return run(cmd, args)
	}
}

// inTenants tells whether --in=tenants was given.
func (a *app) inTenants() bool { return a.in == inTenants }
