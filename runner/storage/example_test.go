package storage_test

import (
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/storage"
)

// This migration rewrites the objects of one API group, so that a later release can drop its old versions.
func ExampleOptions() {
	options := &storage.Options{Groups: []string{"example.com"}}
	_ = runner.Migration{From: 7, Name: "store-as-v1", Deferrable: true, Plan: options.Plan}
}
