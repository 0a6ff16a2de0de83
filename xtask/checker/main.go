// Command checker is the workload generator and history checker of `cargo xtask chaos`, which builds it as `judge`,
// starts the nodes and injects the faults.
//
//	judge drive HISTORY SEED URL...   runs the workload until standard input closes, and records every call
//	judge audit HISTORY URL...        appends a final read of all data
//	judge check HISTORY               checks that a correct store could have returned those responses
//
// history.go defines the history format. client.go, requests.go, export.go and subscribe.go record the calls that
// workload.go, channel_workload.go, bulk_workload.go and final_read.go generate. partition.go splits a history into
// objects, models.go specifies each object, invariants.go and streams.go check the rules that span objects, and
// check.go runs all checks.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) > 3 && args[0] == "drive":
		seed, err := strconv.ParseUint(args[2], 10, 64)
		if err != nil {
			return err
		}
		stop := make(chan struct{})
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			close(stop)
		}()
		recorder := newRecorder(args[3:], nil)
		err = runWorkload(recorder, seed, func() { fmt.Println("populated") }, stop)
		return errors.Join(err, saveHistory(args[1], recorder.history))
	case len(args) > 2 && args[0] == "audit":
		history, err := loadHistory(args[1])
		if err != nil {
			return err
		}
		recorder := newRecorder(args[2:], history)
		err = readFinalState(recorder)
		return errors.Join(err, saveHistory(args[1], recorder.history))
	case len(args) == 2 && args[0] == "check":
		history, err := loadHistory(args[1])
		if err != nil {
			return err
		}
		return checkAndReport(history, args[1]+".html", os.Stdout)
	}
	return errors.New("usage: judge drive HISTORY SEED URL... | audit HISTORY URL... | check HISTORY")
}
