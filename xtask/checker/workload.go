package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// The numbers of channel workloads and bulk workloads that run concurrently.
	channelWorkloadCount, bulkWorkloadCount = 12, 4
	writersPerChannel                       = 3
	// Exceeds a node's tail buffer, so that the oldest messages are always read from the store.
	initialMessageCount = 140
	// A new channel replaces each one after this long, because checking time is quadratic in a channel's calls.
	channelLifetime = time.Minute
)

// runWorkload populates the initial channels, calls `onPopulated`, and runs all workloads. It returns when they have
// finished their post-fault calls, which start when `stop` closes.
func runWorkload(recorder *recorder, seed uint64, onPopulated func(), stop <-chan struct{}) error {
	initialWorkloads := make([]*channelWorkload, channelWorkloadCount)
	err := runConcurrently(channelWorkloadCount, func(i int) error {
		initialWorkloads[i] = newChannelWorkload(recorder, fmt.Sprint("channel", i))
		return initialWorkloads[i].populate(initialMessageCount)
	})
	if err != nil {
		return err
	}
	onPopulated()
	return runConcurrently(channelWorkloadCount+bulkWorkloadCount, func(i int) error {
		randoms := make([]*rand.Rand, writersPerChannel)
		for writer := range randoms {
			randoms[writer] = rand.New(rand.NewPCG(seed, uint64(i*writersPerChannel+writer)))
		}
		if i >= channelWorkloadCount {
			return runBulkWorkloads(recorder, i-channelWorkloadCount, randoms[0], stop)
		}
		return runChannelWorkloads(initialWorkloads[i], i, randoms, stop)
	})
}

// runChannelWorkloads runs `workload` for channelLifetime, then a new one on a new channel, until `stop` closes.
func runChannelWorkloads(workload *channelWorkload, channelNumber int, randoms []*rand.Rand, stop <-chan struct{}) error {
	for isLast := false; ; {
		deadline := time.Now().Add(channelLifetime)
		shouldStop := func() bool { return isClosed(stop) || time.Now().After(deadline) }
		err := runWithBackgroundTasks(func() error {
			err := runConcurrently(len(randoms), func(i int) error { return workload.runWriter(randoms[i], shouldStop) })
			if isLast = isClosed(stop); err != nil || !isLast {
				return err
			}
			return runConcurrently(len(randoms), func(i int) error { return workload.runPostFaultCalls(randoms[i]) })
		}, workload.pollMessages, workload.subscribe)
		if err != nil || isLast {
			return err
		}
		channelNumber += channelWorkloadCount
		workload = newChannelWorkload(workload.recorder, fmt.Sprint("channel", channelNumber))
		if err := workload.populate(initialMessageCount); err != nil {
			return err
		}
	}
}

// runWithBackgroundTasks runs `work` and `backgroundTasks` concurrently. The tasks' channel closes when `work` returns.
func runWithBackgroundTasks(work func() error, backgroundTasks ...func(<-chan struct{}) error) error {
	done := make(chan struct{})
	return runConcurrently(len(backgroundTasks)+1, func(i int) error {
		if i < len(backgroundTasks) {
			return backgroundTasks[i](done)
		}
		defer close(done)
		return work()
	})
}

func runConcurrently(count int, work func(int) error) error {
	var group sync.WaitGroup
	errs := make([]error, count)
	for i := range count {
		group.Go(func() { errs[i] = work(i) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
