package cli

import "github.com/spf13/cobra"

func (a *app) rebindCommand() *cobra.Command { return &cobra.Command{Use: "rebind"} }
