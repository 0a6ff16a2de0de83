// Command baselines measures one Go library under the load that patterns-bench applies to the Rust ones, and prints
// nanoseconds per call. It reads the key trace from standard input; if that is empty, every key is unique.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/singleflight"
)

const callsPerClockRead = 64

// An implementation must return `key`. `text` is the key as a precomputed string, or "" if none is available.
type implementation func(key uint64, text string) (uint64, error)

func newOtterCache(capacity int) implementation {
	cache := otter.Must(&otter.Options[uint64, uint64]{MaximumSize: capacity})
	loader := otter.LoaderFunc[uint64, uint64](func(_ context.Context, key uint64) (uint64, error) { return key, nil })
	return func(key uint64, _ string) (uint64, error) {
		return cache.Get(context.Background(), key, loader)
	}
}

func newSingleflightGroup(loadMode string) implementation {
	var group singleflight.Group
	return func(key uint64, text string) (uint64, error) {
		if text == "" {
			text = string(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), key))
		}
		value, err, _ := group.Do(text, func() (any, error) {
			switch loadMode {
			case "Yields":
				runtime.Gosched()
			case "Waits":
				var driver sync.WaitGroup
				driver.Go(runtime.Gosched)
				driver.Wait()
			}
			return key, nil
		})
		return value.(uint64), err
	}
}

func repeatCall(call implementation, trace []byte, texts string, callerIndex int, deadline time.Time) int {
	callCount := 0
	for ; callCount%callsPerClockRead != 0 || time.Until(deadline) > 0; callCount++ {
		key, text := uint64(callerIndex)<<40|uint64(callCount), ""
		if len(trace) > 0 {
			offset := ((callerIndex*7919 + callCount) * 8) & (len(trace) - 1) // The length is a power of two.
			key, text = binary.LittleEndian.Uint64(trace[offset:]), texts[offset:offset+8]
		}
		if value, err := call(key, text); err != nil || value != key {
			log.Fatalf("unexpected result for key %d: %d, %v", key, value, err)
		}
	}
	return callCount
}

func main() {
	callerCount := flag.Int("callers", 1, "the number of calling goroutines")
	window := flag.Duration("window", time.Second, "how long to warm up, and then to measure")
	capacity := flag.Int("entries", 10_000, "the capacity of the cache")
	loadMode := flag.String("run", "Ready", "how a coalesced load completes: Ready, Yields or Waits")
	flag.Parse()

	var call implementation
	switch flag.Arg(0) {
	case "otter":
		call = newOtterCache(*capacity)
	case "singleflight":
		call = newSingleflightGroup(*loadMode)
	default:
		log.Fatalf("unknown baseline %q: expected otter or singleflight", flag.Arg(0))
	}
	trace, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	texts := string(trace)

	measure := func(firstCallerIndex int) float64 {
		var callCount atomic.Int64
		var running sync.WaitGroup
		startedAt := time.Now()
		for caller := range *callerCount {
			running.Go(func() {
				callCount.Add(int64(repeatCall(call, trace, texts, firstCallerIndex+caller, startedAt.Add(*window))))
			})
		}
		running.Wait()
		return float64(time.Since(startedAt).Nanoseconds()) / float64(callCount.Load())
	}
	measure(0)
	fmt.Println(measure(*callerCount))
}
