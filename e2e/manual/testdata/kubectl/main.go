// Command kubectl is the part of the real kubectl that the tutorial uses, so that its test needs no download.
package main

import (
	"os"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/kubectl/pkg/cmd/create"
	"k8s.io/kubectl/pkg/cmd/delete"
	"k8s.io/kubectl/pkg/cmd/get"
	"k8s.io/kubectl/pkg/cmd/patch"
	"k8s.io/kubectl/pkg/cmd/util"
)

func main() {
	root := &cobra.Command{Use: "kubectl"}
	connection := genericclioptions.NewConfigFlags(true)
	connection.AddFlags(root.PersistentFlags())
	factory := util.NewFactory(connection)
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	root.AddCommand(
		create.NewCmdCreate(factory, streams), get.NewCmdGet("kubectl", factory, streams),
		patch.NewCmdPatch(factory, streams), delete.NewCmdDelete(factory, streams),
	)
	if root.Execute() != nil {
		os.Exit(1)
	}
}
