package rebind

import (
	"context"
	"errors"
	"fmt"

	"github.com/cozystack/cozymigrate/runner"
)

// The codes of pending work, beside the runner's own. They are stable, and docs/rebinding.md lists them.
const (
	codeDeclared      runner.Code = "Declared"
	codeInUse         runner.Code = "InUse"
	codeBusy          runner.Code = "Busy"
	codeNotBound      runner.Code = "NotBound"
	codeNoClass       runner.Code = "NoTargetClass"
	codeQuota         runner.Code = "QuotaExceeded"
	codeRelations     runner.Code = "RelationsAtRisk"
	codeUnguarded     runner.Code = "Unguarded"
	codeCannotRestart runner.Code = "CannotRestart"
	codeBudget        runner.Code = "DisruptionBudget"
	codeLocked        runner.Code = "Locked"
	codeUnfinished    runner.Code = "Unfinished"
	codeBadJournal    runner.Code = "BadJournal"
	codeRemoved       runner.Code = "RemovedByOwner"
)

const awaitIt = "let that finish, then run again"

func pending(code runner.Code, remedy, format string, args ...any) error {
	return &runner.Pending{Reason: fmt.Sprintf(format, args...), Remedy: remedy, Code: code}
}

// down is the error for a claim or workload that is unusable because of a move.
func down(remedy, format string, args ...any) error {
	return pending(runner.CodeLeftDown, remedy, format, args...)
}

// codeOf is empty for an error that is not pending work.
func codeOf(err error) runner.Code {
	if why, ok := errors.AsType[*runner.Pending](err); ok {
		return why.Code
	}
	return ""
}

// confine makes an error about one claim or workload pending, so that it stops no other.
func confine(ctx context.Context, err error, code runner.Code, remedy string) error {
	if _, known := errors.AsType[*runner.Pending](err); known || err == nil {
		return err
	}
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return pending(code, remedy, "%v", err)
}

// firstError picks among the errors of steps that have all been taken.
func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
