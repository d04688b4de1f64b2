// Package cozystack holds the migrations of released Cozystack, from 1.0 on. Each is a port of the script with the
// same number, and runs before the new charts are applied.
//
// To keep an object, they annotate the live object and leave Helm's records alone: after a change to a record, Flux
// upgrades that release at once.
package cozystack

import (
	"embed"
	"fmt"
	"slices"
	"strconv"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/files"
)

//go:embed *.yaml
var folder embed.FS

// All returns migrations 34 to 55 in order.
func All() []runner.Migration {
	all, err := files.Load(folder)
	if err != nil {
		panic(fmt.Sprintf("the embedded migrations do not load: %v", err))
	}
	all = append(all,
		renameVMImages(),
		deleteDashboardCRDs(),
		protectCounter(),
		handOverSeaweedFSDatabase(),
		deleteTenantsShard(),
		labelKeeperClaims(),
		adoptLegacyEtcd(),
		labelMonitoringClaims(),
		handOverOtherSeaweedFSDatabases(),
		detachTenantFlux(),
	)
	slices.SortFunc(all, func(a, b runner.Migration) int { return a.From - b.From })
	for i := range all {
		all[i].Replaces = strconv.Itoa(all[i].From)
		all[i].Checksum = "" // The files are part of the program, so `status` need not report that a build changed one.
	}
	return all
}
