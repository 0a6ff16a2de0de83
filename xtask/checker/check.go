package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	// A check that exceeds this timeout is inconclusive, and fails.
	checkTimeout = 2 * time.Minute
	// A run fails unless each kind of call succeeded at least this many times.
	minSuccessesPerKind   = 20
	maxReportedViolations = 10
)

// checkResult is the result of checking one history.
type checkResult struct {
	objectCount, operationCount int
	violations                  []error
	nonLinearizable             *object // Any one object that is not linearizable.
}

func checkHistory(history []*Call, timeout time.Duration) (result checkResult) {
	deadline := time.Now().Add(timeout)
	for name, calls := range groupByChannel(history) {
		channel := indexChannel(name, calls)
		result.violations = append(result.violations, channel.findInvariantViolations()...)
		result.violations = append(result.violations, channel.findStreamViolations()...)
		for _, object := range channel.partitionIntoObjects() {
			result.objectCount++
			result.operationCount += len(object.operations)
			linearizability := porcupine.Unknown
			if remaining := time.Until(deadline); remaining > 0 {
				linearizability = porcupine.CheckOperationsTimeout(object.model, object.operations, remaining)
			}
			switch linearizability {
			case porcupine.Illegal:
				result.violations, result.nonLinearizable = append(result.violations, fmt.Errorf("%s is not linearizable", object.name)), object
			case porcupine.Unknown:
				result.violations = append(result.violations, fmt.Errorf("check timed out after %v at %s", timeout, object.name))
				return result
			}
		}
	}
	return result
}

// checkCoverage fails if any kind of call succeeded fewer than minSuccessesPerKind times.
func checkCoverage(history []*Call) error {
	successCounts := map[Kind]int{}
	for _, call := range history {
		if call.Outcome == Completed && call.Status < 300 {
			successCounts[call.Kind]++
		}
	}
	var errs []error
	for kind := range allowedStatuses {
		if successCounts[kind] < minSuccessesPerKind {
			errs = append(errs, fmt.Errorf("too few %s calls succeeded: %d, expected at least %d",
				kind, successCounts[kind], minSuccessesPerKind))
		}
	}
	return errors.Join(errs...)
}

// checkAndReport checks `history` and prints a summary to `out`. If an object is not linearizable, it writes an HTML
// visualization of its operations to `visualizationPath`.
func checkAndReport(history []*Call, visualizationPath string, out io.Writer) error {
	outcomeCounts, inDoubtWriteCount := map[Outcome]int{}, 0
	for _, call := range history {
		outcomeCounts[call.Outcome]++
		if call.Outcome == InDoubt && !call.Kind.isRead() {
			inDoubtWriteCount++
		}
	}
	result := checkHistory(history, checkTimeout)
	fmt.Fprintf(out, "Calls: %d completed, %d writes in doubt, %d others failed\n",
		outcomeCounts[Completed], inDoubtWriteCount, len(history)-outcomeCounts[Completed]-inDoubtWriteCount)
	fmt.Fprintf(out, "Checked: %d operations on %d messages, members and channels\n", result.operationCount, result.objectCount)
	if len(result.violations) == 0 {
		return checkCoverage(history)
	}
	failure := fmt.Errorf("%d violations, among them:\n%w",
		len(result.violations), errors.Join(result.violations[:min(len(result.violations), maxReportedViolations)]...))
	if result.nonLinearizable != nil {
		_, info := porcupine.CheckOperationsVerbose(result.nonLinearizable.model, result.nonLinearizable.assignClientIDs(), checkTimeout)
		fmt.Fprintf(out, "A visualization of %s is in %s\n", result.nonLinearizable.name, visualizationPath)
		return errors.Join(failure, porcupine.VisualizePath(result.nonLinearizable.model, info, visualizationPath))
	}
	return failure
}

// assignClientIDs returns the operations with distinct client ids for overlapping ones, which are drawn in separate
// rows.
func (o *object) assignClientIDs() []porcupine.Operation {
	operations := slices.SortedFunc(slices.Values(o.operations), func(a, b porcupine.Operation) int {
		return cmp.Compare(a.Call, b.Call)
	})
	var busyUntil []int64
	for i, operation := range operations {
		clientID := slices.IndexFunc(busyUntil, func(until int64) bool { return until < operation.Call })
		if clientID < 0 {
			clientID, busyUntil = len(busyUntil), append(busyUntil, 0)
		}
		operations[i].ClientId, busyUntil[clientID] = clientID, operation.Return
	}
	return operations
}
