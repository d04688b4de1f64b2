package cozystack

import "github.com/cozystack/cozymigrate/runner"

func handOverOtherSeaweedFSDatabases() runner.Migration {
	return runner.Migration{
		From: 53, Name: "hand-over-other-seaweedfs-databases",
		Description: "Cozystack 1.5.0's script 43 matched one release name only, and left other S3 indexes at risk.",
		Plan:        planSeaweedFSDatabases,
	}
}
