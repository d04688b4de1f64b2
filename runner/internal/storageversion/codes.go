package storageversion

import "github.com/cozystack/cozymigrate/runner"

// The reasons for pending work that are this package's own.
const (
	codeAPIUnavailable    runner.Code = "APIUnavailable"
	codeConversionFailed  runner.Code = "ConversionFailed"
	codeDefinitionChanged runner.Code = "DefinitionChanged"
	codeFieldLoss         runner.Code = "FieldLoss"
	codeGroupExcluded     runner.Code = "GroupExcluded"
	codeNotServed         runner.Code = "NotServed"
	codeStorageVersion    runner.Code = "StillStorageVersion"
)
