package migrations

import (
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/storage"
)

func storageVersions() runner.Migration {
	options := &storage.Options{}
	return runner.Migration{
		From: 35, Name: "storage-versions", Deferrable: true,
		Description: "Objects that are stored in an old API version keep that version from being dropped.",
		Flags:       options.Flags,
		Plan:        options.Plan,
	}
}
